package pci

import (
	"fmt"
	"io"
)

// Messages of QEMU's multi-process link. Each has a header of the command,
// padding and the size of the body.
const (
	proxySyncMemory = iota
	proxyReply
	proxyConfigWrite
	proxyConfigRead
	proxyBARWrite
	proxyBARRead
	proxySetIRQFD
	proxyReset

	headerSize   = 16 // of both protocols
	proxyRegions = 8
	proxyMaxBody = 3 * 8 * proxyRegions
)

// serveProxy answers QEMU's proxy device until the link ends.
func (f *function) serveProxy(s socket) error {
	var (
		head  [headerSize]byte
		body  [proxyMaxBody]byte
		reply [headerSize + 8]byte
	)
	le.PutUint32(reply[:], proxyReply)
	le.PutUint64(reply[8:], 8)
	for {
		fds, err := s.receive(head[:])
		if err != nil {
			return err
		}
		command, size := le.Uint32(head[:]), le.Uint64(head[8:])
		if size > proxyMaxBody || len(fds) > proxyRegions {
			closeAll(fds)
			return fmt.Errorf("proxy message %d has %d bytes and %d descriptors", command, size, len(fds))
		}
		var result uint64
		if _, err = io.ReadFull(s, body[:size]); err == nil {
			result, err = f.proxyCommand(command, &body, fds)
		}
		closeAll(fds)
		if err == nil && command != proxySyncMemory && command != proxySetIRQFD {
			le.PutUint64(reply[headerSize:], result)
			_, err = s.Write(reply[:])
		}
		if err != nil {
			return err
		}
	}
}

func (f *function) proxyCommand(command uint32, b *[proxyMaxBody]byte, fds []int) (uint64, error) {
	f.bus.mu.Lock()
	defer f.bus.mu.Unlock()
	switch command {
	case proxySyncMemory: // arrays of addresses, sizes and file offsets
		f.bus.memory.clear()
		for i, fd := range fds {
			column := func(n int) uint64 { return le.Uint64(b[8*(n*proxyRegions+i):]) }
			if err := f.bus.memory.add(fd, column(0), column(1), column(2)); err != nil {
				return 0, err
			}
		}
	case proxyConfigWrite: // offset, value, size
		f.writeConfig(uint64(le.Uint32(b[:])), int(b[8]), uint64(le.Uint32(b[4:])))
	case proxyConfigRead:
		return f.readConfig(uint64(le.Uint32(b[:])), int(b[8])), nil
	case proxyBARWrite: // guest-physical address, value, size
		if bar, offset, ok := f.decode(le.Uint64(b[:])); ok {
			f.writeBAR(bar, offset, int(b[16]), le.Uint64(b[8:]))
		}
	case proxyBARRead:
		if bar, offset, ok := f.decode(le.Uint64(b[:])); ok {
			return f.readBAR(bar, offset, int(b[16])), nil
		}
	case proxySetIRQFD, proxyReset: // the descriptors need KVM, and the guest never reboots
	default:
		return 0, fmt.Errorf("unknown proxy message %d", command)
	}
	return 0, nil
}

// qtestMSI returns a function that delivers an MSI message by having QEMU
// store it. It never waits for the answer, so it is safe while a vCPU waits for
// the model.
func qtestMSI(qtest io.Writer) func(addr uint64, data uint32) {
	return func(addr uint64, data uint32) {
		// This fails only when QEMU has gone, and then nobody is listening.
		_, _ = fmt.Fprintf(qtest, "writel %#x %#x\n", addr, data)
	}
}
