// Package jsonerr carries an error through JSON, which would write most errors
// as {} and can read none.
package jsonerr

import "errors"

// A Text is the text of an error. It is nil if there is no error.
type Text *string

// TextOf returns the text of err.
func TextOf(err error) Text {
	if err == nil {
		return nil
	}
	return new(err.Error())
}

// Error returns an error with that text, which matches no other.
func Error(text Text) error {
	if text == nil {
		return nil
	}
	return errors.New(*text)
}
