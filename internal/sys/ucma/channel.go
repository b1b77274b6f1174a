// Package ucma speaks to the kernel's RDMA connection manager.
//
// The kernel takes a command only from a thread that holds the very
// credentials object that opened the device, and after any set*id call each
// thread has its own. So one locked thread opens the device and writes every
// command, and it moves all IDs to a new file when its credentials change. The
// thread and the file exist for as long as there is an ID. dial.go has the one exception.
package ucma

import (
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/abi"
)

// channel is what the thread owns.
type channel struct {
	scratch scratch
	file    *file
	retired []*file        // files that may still hold IDs, during a move
	ids     map[uint64]*ID // by cookie; the kernel reuses its handles at once
	ready   chan struct{}  // The file has events.
}

// lastCookie outlives the channels, as closed IDs do.
var lastCookie atomic.Uint64

// write sends one command to the current file, and fills in reply.
func (c *channel) write(cmd abi.CMCmd, request, reply []byte) error {
	if c.file == nil {
		return syscall.EACCES // the remedy is the same: open the device
	}
	if err := c.file.write(c.scratch.encode(cmd, request, len(reply))); err != nil {
		return err
	}
	copy(reply, c.scratch.reply[:])
	return nil
}

// maxMoves bounds the credential changes that one operation outlasts.
const maxMoves = 16

// withCredentials runs f, and again after a move if the file turned it away.
func (c *channel) withCredentials(f func() error) error {
	err := f()
	for range maxMoves {
		if !c.stale(err) {
			break
		}
		c.retire()
		if c.file, err = openFile(c.ready); err != nil {
			c.abandon(err)
			return err
		}
		if err = c.move(); err == nil {
			err = f()
		}
	}
	return err
}

// inTurn runs steps as withCredentials does, until one fails. A move repeats only the step that met it.
func (c *channel) inTurn(steps ...func() error) error {
	for _, step := range steps {
		if err := c.withCredentials(step); err != nil {
			return err
		}
	}
	return nil
}

// stale tells a change of credentials from a command's own EACCES, such as that
// for a privileged port. An empty write fails either way, but differently.
func (c *channel) stale(err error) bool {
	return errors.Is(err, syscall.EACCES) && (c.file == nil || errors.Is(c.file.write(nil), syscall.EACCES))
}

func (c *channel) retire() {
	if c.file != nil {
		c.retired = append(c.retired, c.file)
		c.file = nil
	}
}

func (c *channel) closeRetired() {
	for _, f := range c.retired {
		_ = f.close() // the descriptor is gone whatever close says
	}
	c.retired = nil
}

// move brings every ID to the current file.
func (c *channel) move() error {
	for _, id := range c.ids {
		if err := c.adopt(id); err != nil {
			return err
		}
	}
	// A listener takes its unread requests along, but not their IDs. Those
	// are adopted as the requests are read, while the old files are open.
	if err := c.drain(); err != nil {
		return err
	}
	c.closeRetired()
	return nil
}

// adopt fetches id from the retired file that has it, if one does. Only stale
// credentials are an error. An ID whose device has gone cannot move.
func (c *channel) adopt(id *ID) error {
	for _, old := range c.retired {
		if id.orphan || id.lent {
			break
		}
		switch err := c.migrate(id, old); {
		case err == nil:
			return nil
		case errors.Is(err, syscall.EACCES):
			return err
		case errors.Is(err, syscall.ENXIO):
			id.orphan = true
			id.end(driver.ErrDeviceRemoved)
		}
	}
	return nil
}

func (c *channel) migrate(id *ID, from *file) error {
	request := abi.CMMigrateID{Response: c.scratch.replyAddress(), ID: id.handle, FD: uint32(from.fd)}
	return c.write(abi.CMCmdMigrateID, bytesOf(&request), bytesOf(new(abi.CMMigrateResp)))
}

// abandon ends every ID, when no command can reach them any more.
func (c *channel) abandon(cause error) {
	for _, id := range c.ids {
		id.orphan = true
		id.end(fmt.Errorf("connection manager lost: %w", cause))
		if !id.lent {
			c.answered(id)
		}
	}
	c.closeRetired()
}

func (c *channel) pump() {
	if c.file == nil {
		return
	}
	if err := c.withCredentials(c.drain); err != nil {
		c.retire()
		c.abandon(err)
	}
}

// drain hands out the events that the kernel holds.
func (c *channel) drain() error {
	for {
		var raw abi.CMEventResp
		request := abi.CMGetEvent{Response: c.scratch.replyAddress()}
		err := c.write(abi.CMCmdGetEvent, bytesOf(&request), bytesOf(&raw))
		if errors.Is(err, syscall.EAGAIN) {
			return nil
		}
		if err == nil {
			err = c.dispatch(&raw)
		}
		if err != nil {
			return err
		}
	}
}
