package pci

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"time"
)

// A Transport is a way for QEMU to reach a device in another process.
type Transport int

const (
	// Proxy is x-pci-proxy-dev, with interrupts injected through qtest. Every
	// QEMU since 6.0 has it, but it allows only one vCPU thread.
	Proxy Transport = iota
	// VFIOUser is the vfio-user client of QEMU 10.1 and later.
	VFIOUser
)

// BestTransport asks a QEMU binary what it has, and prefers vfio-user.
func BestTransport(qemu string) Transport {
	// Listing every device instead would load all of QEMU's modules.
	help, err := exec.CommandContext(context.Background(), qemu, "-device", "vfio-user-pci,help").Output()
	if err == nil && bytes.Contains(help, []byte("vfio-user-pci options")) {
		return VFIOUser
	}
	return Proxy
}

// MachineArgs returns the QEMU arguments for an x86 machine that suits the
// transport, with RAM of a size such as "1G" that the models can map.
func (t Transport) MachineArgs(memory string) []string {
	// The proxy crashes newer QEMUs on pc and q35. It drops QEMU's global lock
	// during an access, and hangs if a second vCPU thread enters then.
	machine, accel := "microvm,pcie=on,acpi=on", "tcg,thread=single"
	if t == VFIOUser {
		machine, accel = "pc", "tcg,thread=multi"
	}
	return []string{
		"-machine", machine + ",memory-backend=ram", "-accel", accel,
		"-m", memory, "-object", "memory-backend-memfd,id=ram,share=on,size=" + memory,
	}
}

// A Link joins models to one QEMU process.
type Link struct {
	functions []*function
	inherited []*os.File // QEMU's ends of the socket pairs
	stop      []func()   // each ends a server
	dir       string
	servers   sync.WaitGroup

	mu     sync.Mutex
	faults []error
}

// Attach adds models to a QEMU command that has not started, and serves them.
// The command's machine must be as [Transport.MachineArgs] describes.
func Attach(qemu *exec.Cmd, t Transport, models ...Model) (*Link, error) {
	l := &Link{}
	for _, m := range models {
		l.functions = append(l.functions, newFunction(m, hostClock{time.Now()}))
	}
	attach := l.attachProxy
	if t == VFIOUser {
		attach = l.attachVFIO
	}
	if err := attach(qemu); err != nil {
		return nil, errors.Join(fmt.Errorf("attach device models: %w", err), l.Close())
	}
	return l, nil
}

func (l *Link) attachProxy(qemu *exec.Cmd) error {
	qtest, fd, err := l.connect(qemu)
	if err != nil {
		return err
	}
	// QEMU finds the qtest channel only under the id "qtest".
	qemu.Args = append(qemu.Args, "-chardev", fmt.Sprintf("socket,id=qtest,fd=%d", fd), "-qtest", "chardev:qtest",
		"-qtest-log", "none")
	l.serve(func() error {
		_, err := io.Copy(io.Discard, qtest)
		return err
	})
	for i, f := range l.functions {
		s, fd, err := l.connect(qemu)
		if err != nil {
			return err
		}
		qemu.Args = append(qemu.Args, "-device", fmt.Sprintf("x-pci-proxy-dev,id=model%d,fd=%d", i, fd))
		f.sendMSI = qtestMSI(qtest)
		l.serve(func() error {
			defer s.shutdown() // or QEMU would wait for ever for a reply
			return f.serveProxy(s)
		})
	}
	return nil
}

// connect makes a socket pair and returns the descriptor number that its far
// end will have in QEMU.
func (l *Link) connect(qemu *exec.Cmd) (socket, int, error) {
	ours, theirs, err := socketPair()
	if err != nil {
		return socket{}, 0, err
	}
	l.inherited = append(l.inherited, theirs)
	l.stop = append(l.stop, ours.close)
	qemu.ExtraFiles = append(qemu.ExtraFiles, theirs)
	return ours, stderrFD + len(qemu.ExtraFiles), nil
}

const stderrFD = 2 // extra files are numbered from the next descriptor

// attachVFIO uses named sockets, as QEMU's client takes no descriptor.
func (l *Link) attachVFIO(qemu *exec.Cmd) (err error) {
	if l.dir, err = os.MkdirTemp("", "vfio-user"); err != nil {
		return err
	}
	for i, f := range l.functions {
		path := filepath.Join(l.dir, fmt.Sprint(i))
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
		if err != nil {
			return err
		}
		quoted, err := json.Marshal(path)
		if err != nil {
			return errors.Join(err, listener.Close())
		}
		qemu.Args = append(qemu.Args, "-device",
			fmt.Sprintf(`{"driver":"vfio-user-pci","socket":{"type":"unix","path":%s}}`, quoted))
		ctx, cancel := context.WithCancel(context.Background())
		context.AfterFunc(ctx, func() { _ = listener.Close() })
		l.stop = append(l.stop, cancel)
		l.serve(func() error { return f.acceptVFIO(ctx, listener) })
	}
	return nil
}

func (f *function) acceptVFIO(ctx context.Context, listener *net.UnixListener) error {
	conn, err := listener.AcceptUnix()
	if err != nil {
		return err
	}
	file, err := conn.File()
	if err = errors.Join(err, conn.Close()); err != nil {
		return err
	}
	s := newSocket(file)
	defer s.close()
	defer context.AfterFunc(ctx, s.shutdown)()
	return f.serveVFIO(s)
}

func (l *Link) serve(server func() error) {
	l.servers.Go(func() {
		if err := server(); !hungUp(err) {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.faults = append(l.faults, fmt.Errorf("link to QEMU: %w", err))
		}
	})
}

// hungUp reports whether a server ended only because either side left.
func hungUp(err error) bool {
	for _, end := range []error{nil, io.EOF, io.ErrUnexpectedEOF, net.ErrClosed, os.ErrClosed, syscall.EPIPE,
		syscall.ECONNRESET} {
		if errors.Is(err, end) {
			return true
		}
	}
	return false
}

// Started releases the descriptors that QEMU has now inherited.
func (l *Link) Started() {
	for _, file := range l.inherited {
		_ = file.Close() // nothing was written through it
	}
	l.inherited = nil
}

// Close unplugs the models. Its error lists every violation that they saw, and
// then matches [ErrViolation].
func (l *Link) Close() error {
	l.Started()
	for _, stop := range l.stop {
		stop()
	}
	l.servers.Wait()
	all := l.faults
	for _, f := range l.functions {
		all = append(all, f.unplug())
	}
	if l.dir != "" {
		all = append(all, os.RemoveAll(l.dir))
	}
	return errors.Join(all...)
}
