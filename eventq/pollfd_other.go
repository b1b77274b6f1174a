//go:build !linux

package eventq

import "errors"

type pollFD int

func newPollFD() (*pollFD, error) { return nil, errors.ErrUnsupported }
func (*pollFD) set(bool)          {}
func (*pollFD) close() error      { return nil }
