package bench

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/goverbs/goverbs/uverbs"
)

// protocol opens each message on the TCP connection, which is one line of JSON.
const (
	protocol   = "goverbs-bench/1"
	maxMessage = 1 << 20
)

// The conversation is hello, welcome, any number of results, done, proof.
// Either side may end it with an Error.
type message struct {
	Protocol string
	Hello    *hello   `json:",omitempty"`
	Welcome  *welcome `json:",omitempty"`
	Result   *Result  `json:",omitempty"`
	Done     bool     `json:",omitempty"`
	Proof    *uint64  `json:",omitempty"`
	Error    string   `json:",omitempty"`
}

type hello struct {
	Plan      Plan
	Endpoints []uverbs.Endpoint
}

type welcome struct {
	Endpoints []uverbs.Endpoint
	Memory    uverbs.Remote
}

var errStranger = errors.New("the peer is not 'goverbs bench' of this version")

type control struct {
	w     io.Writer
	lines *bufio.Scanner
}

func newControl(conn io.ReadWriter) *control {
	lines := bufio.NewScanner(conn)
	lines.Buffer(nil, maxMessage)
	return &control{conn, lines}
}

func (c *control) send(m message) error {
	m.Protocol = protocol
	if err := json.NewEncoder(c.w).Encode(m); err != nil {
		return fmt.Errorf("write to the peer: %w", err)
	}
	return nil
}

// receive returns the next message, which must be one that expected likes.
func (c *control) receive(expected func(message) bool) (m message, err error) {
	if !c.lines.Scan() {
		return m, fmt.Errorf("the peer has gone: %w", cmp.Or(c.lines.Err(), io.ErrUnexpectedEOF))
	}
	switch err := json.Unmarshal(c.lines.Bytes(), &m); {
	case err != nil || m.Protocol != protocol:
		return m, errStranger
	case m.Error != "":
		return m, fmt.Errorf("the peer failed: %s", m.Error)
	case !expected(m):
		return m, errStranger
	}
	return m, nil
}

// receiveHello returns a hello that is safe to act on.
func (c *control) receiveHello() (*hello, error) {
	m, err := c.receive(func(m message) bool { return m.Hello != nil && len(m.Hello.Endpoints) == m.Hello.Plan.QPs })
	if err != nil {
		return nil, err
	}
	return m.Hello, m.Hello.Plan.Validate()
}

// tell passes a failure on to the peer, if it still listens.
func (c *control) tell(err error) {
	if err != nil {
		_ = c.send(message{Error: err.Error()})
	}
}
