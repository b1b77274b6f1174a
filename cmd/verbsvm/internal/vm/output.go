package vm

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"sync"
)

// copyUntil copies from src until the end marker, which it does not pass on. It
// reports whether the marker came.
func copyUntil(dst io.Writer, src io.Reader, end []byte) (bool, error) {
	buffer := make([]byte, 0, 64<<10)
	for {
		n, readErr := src.Read(buffer[len(buffer):cap(buffer)])
		data, _, found := bytes.Cut(buffer[:len(buffer)+n], end)
		held := 0 // bytes at the end that may be the start of the marker
		if !found && readErr == nil {
			for held = min(len(data), len(end)-1); !bytes.HasSuffix(data, end[:held]); {
				held--
			}
		}
		if len(data) > held {
			if _, err := dst.Write(data[:len(data)-held]); err != nil {
				return false, err
			}
		}
		if found || readErr != nil {
			return found, nil
		}
		buffer = append(buffer[:0], data[len(data)-held:]...)
	}
}

var (
	kernelFailure = regexp.MustCompile(`Kernel panic|\bOops\b|\bBUG: |kernel BUG at|Internal error: |general protection fault, `)
	kernelWarning = regexp.MustCompile(`\bWARNING: .*(CPU|\+0x)`)
)

const (
	consoleLines = 60 // kept from before trouble, and again from after it
	warningLines = 40
)

// console follows the kernel's messages, and the reports of init among them.
type console struct {
	marker string
	ready  chan struct{} // closed when the program starts
	ended  chan struct{} // closed when it has ended, or cannot start

	// These belong to read until it returns.
	started, exited bool
	status          int
	failure         string // the first line that told of one
	lines, warning  []string
	room            int // for lines after a failure
}

func newConsole(marker string) *console {
	return &console{marker: marker, ready: make(chan struct{}), ended: make(chan struct{})}
}

// read consumes src to its end, and copies it to echo unless that is nil.
func (c *console) read(src io.Reader, echo io.Writer) {
	start, end := sync.OnceFunc(func() { close(c.ready) }), sync.OnceFunc(func() { close(c.ended) })
	reader := bufio.NewReader(src)
	for {
		raw, _, err := reader.ReadLine()
		if err != nil {
			return
		}
		line := strings.TrimRight(string(raw), "\r")
		if echo != nil {
			_, _ = fmt.Fprintln(echo, line)
		}
		_, report, _ := strings.Cut(line, c.marker+" ")
		switch word, number, _ := strings.Cut(report, " "); word {
		case "ready":
			c.started = true
			start()
		case "exit":
			c.status, err = strconv.Atoi(number)
			c.exited = err == nil
			end()
		case "failed":
			end()
		default:
			c.keep(line)
		}
	}
}

func (c *console) keep(line string) {
	if c.failure == "" && kernelFailure.MatchString(line) {
		c.failure, c.room = line, consoleLines
	}
	if n := len(c.warning); n < warningLines && (n > 0 || kernelWarning.MatchString(line)) {
		c.warning = append(c.warning, line)
	}
	switch {
	case c.failure == "" && len(c.lines) == consoleLines:
		c.lines = append(c.lines[1:], line)
	case c.failure == "" || c.room > 0:
		c.lines = append(c.lines, line)
		c.room--
	}
}

// verdict judges a finished run, which was cut short if cause is not nil.
func (c *console) verdict(cause error) error {
	var err error
	switch {
	case c.failure != "":
		err = fmt.Errorf("%w: %s", ErrKernel, c.failure)
	case cause != nil:
		err = cause
	case !c.started:
		err = ErrBoot
	case !c.exited:
		err = ErrStopped
	default:
		return nil
	}
	if errors.Is(err, context.Canceled) {
		return err
	}
	if len(c.lines) == 0 {
		return fmt.Errorf("%w\n--- guest console: empty ---", err)
	}
	return fmt.Errorf("%w\n--- guest console ---\n%s", err, strings.Join(c.lines, "\n"))
}
