package closerace

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/goverbs/goverbs/eventq"
	"github.com/goverbs/goverbs/rdmacm"
	"github.com/goverbs/goverbs/rdmanet"
	"github.com/goverbs/goverbs/uverbs"
)

// RunNetwork races the closable types of rdmacm and rdmanet, and returns the number of closes. The target's device
// has the address own.
func RunNetwork(t *testing.T, target Target, own netip.Addr) (closes int) {
	t.Helper()
	for _, s := range networkSubjects(own) {
		closes += s.race(t, target)
	}
	return closes
}

func networkSubjects(own netip.Addr) []racer {
	address := netip.AddrPortFrom(own, 0).String()
	return []racer{
		cmConnSubject(address), cmListenerSubject(address), requestSubject(address), cmDatagramSubject(address),
		streamSubject(address), streamListenerSubject(address),
	}
}

func (s *Scene) cm() rdmacm.Config { return rdmacm.Config{Host: s.Device.Host()} }

func (s *Scene) freshQP(kind uverbs.QPType) *uverbs.QP {
	return kept(s.PD.CreateQP(uverbs.QPConfig{Type: kind, SendCQ: s.CQ, SendDepth: 1, RecvDepth: 1}))(s)
}

// usedUp hides what a handshake says once the other caller has had its turn.
func usedUp(err error) error { return Tolerate(err, uverbs.ErrState, uverbs.ErrInvalid) }

// Its peer never answers, so only Close ends a Connect.
func cmConnSubject(address string) racer {
	type conn = *rdmacm.Conn
	return Subject[conn]{
		Name: "rdmacm.Conn", Standalone: true,
		Make: func(s *Scene) (conn, io.Closer) {
			silent := kept(rdmacm.Listen(s.Context, address, s.cm()))(s)
			s.qp = s.freshQP(uverbs.RC)
			return itself(rdmacm.Resolve(s.Context, silent.Addr().String(), s.cm()))(s)
		},
		Calls: map[string]Call[conn]{
			"Conn.Connect": func(s *Scene, c conn) error {
				return usedUp(c.Connect(s.Context, s.qp, rdmacm.Params{}))
			},
			"Conn.Disconnect": func(s *Scene, c conn) error { return usedUp(cmp.Or(c.Disconnect(s.Context), ErrNone)) },
			"Conn.Uses":       func(s *Scene, c conn) error { c.Uses(s.Device); return ErrNone },
			"Conn.Notify": func(_ *Scene, c conn) error {
				q, err := eventq.New[rdmacm.Event](1)
				return cmp.Or(err, c.Notify(q), ErrNone)
			},
		},
	}
}

func cmListenerSubject(address string) racer {
	type listener = *rdmacm.Listener
	return Subject[listener]{
		Name: "rdmacm.Listener", Standalone: true,
		Make: func(s *Scene) (listener, io.Closer) { return itself(rdmacm.Listen(s.Context, address, s.cm()))(s) },
		Calls: map[string]Call[listener]{
			"Listener.Next": func(s *Scene, l listener) error { return errorOf(l.Next(s.Context)) },
		},
	}
}

func requestSubject(address string) racer {
	type request = *rdmacm.Request
	return Subject[request]{
		Name: "Request", Standalone: true,
		Make: func(s *Scene) (request, io.Closer) {
			l := kept(rdmacm.Listen(s.Context, address, s.cm()))(s)
			dialling, qp := kept(rdmacm.Resolve(s.Context, l.Addr().String(), s.cm()))(s), s.freshQP(uverbs.RC)
			s.qp = s.freshQP(uverbs.RC)
			go func(ctx context.Context) { _ = dialling.Connect(ctx, qp, rdmacm.Params{}) }(s.Context)
			return itself(l.Next(s.Context))(s)
		},
		Calls: map[string]Call[request]{
			"Request.Accept": func(s *Scene, r request) error {
				return usedUp(cmp.Or(discard(r.Accept(s.Context, s.qp, rdmacm.Params{})), ErrNone))
			},
			"Request.Answer": func(s *Scene, r request) error { return usedUp(r.Answer(s.qp, nil)) },
			"Request.Reject": func(_ *Scene, r request) error { return usedUp(r.Reject(nil)) },
			"Request.Uses":   func(s *Scene, r request) error { r.Uses(s.Device); return ErrNone },
			"Request.Err":    func(_ *Scene, r request) error { return cmp.Or(r.Err(), ErrNone) },
		},
	}
}

func cmDatagramSubject(address string) racer {
	type datagram = *rdmacm.Datagram
	return Subject[datagram]{
		Name: "Datagram", Standalone: true,
		Make: func(s *Scene) (datagram, io.Closer) {
			cfg := s.cm()
			cfg.Source, s.qp = netip.MustParseAddrPort(address), s.freshQP(uverbs.UD)
			return itself(rdmacm.ResolveDatagram(s.Context, "239.0.0.1:0", cfg))(s)
		},
		Calls: map[string]Call[datagram]{
			"Datagram.Lookup": func(s *Scene, d datagram) error {
				return usedUp(errorOf(d.Lookup(s.Context, s.qp, nil)))
			},
			"Datagram.Join": func(s *Scene, d datagram) error {
				return usedUp(errorOf(d.Join(s.Context, s.qp, rdmacm.JoinOptions{})))
			},
		},
	}
}

// A repeatable can be closed twice, which a net.Conn cannot.
type repeatable struct{ io.Closer }

func (r repeatable) Close() error {
	if err := r.Closer.Close(); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}

var smallBuffers = rdmanet.Options{ReadBuffer: 4096, WriteBuffer: 4096}

func (s *Scene) listen(address string) (*rdmanet.Listener, error) {
	return (&rdmanet.ListenConfig{Options: smallBuffers, Host: s.Device.Host()}).Listen(s.Context, "rdma", address)
}

// Its peer neither reads nor writes, so calls soon block.
func streamSubject(address string) racer {
	type conn = *rdmanet.Conn
	data := make([]byte, 1000)
	// bounded gives a call the end of the scene's context as its deadline, and hides a clash with the other caller.
	bounded := func(call func(conn) error) Call[conn] {
		return func(s *Scene, c conn) error {
			if s.Context.Err() != nil {
				return cmp.Or(c.SetDeadline(time.Now()), Tolerate(call(c), os.ErrDeadlineExceeded))
			}
			err := call(c)
			if err != nil && strings.Contains(err.Error(), "borrowed") {
				return ErrNone
			}
			return err
		}
	}
	borrowWrite := bounded(func(c conn) error { return cmp.Or(errorOf(c.BorrowWrite(8)), errorOf(c.ReturnWrite(8))) })
	borrowRead := bounded(func(c conn) error { return cmp.Or(errorOf(c.BorrowRead()), c.ReturnRead(0)) })
	return Subject[conn]{
		Name: "rdmanet.Conn", Standalone: true,
		Make: func(s *Scene) (conn, io.Closer) {
			l := kept(s.listen(address))(s)
			dialer := rdmanet.Dialer{Options: smallBuffers, Host: s.Device.Host()}
			c := must(dialer.DialRDMA(s.Context, "rdma", l.Addr().String()))(s)
			return c, repeatable{c}
		},
		Calls: map[string]Call[conn]{
			"Conn.Read":             bounded(func(c conn) error { return errorOf(c.Read(make([]byte, 1))) }),
			"Conn.Write":            bounded(func(c conn) error { return errorOf(c.Write(data)) }),
			"Conn.ReadFrom":         bounded(func(c conn) error { return errorOf(c.ReadFrom(bytes.NewReader(data))) }),
			"Conn.WriteTo":          bounded(func(c conn) error { return errorOf(c.WriteTo(io.Discard)) }),
			"Conn.BorrowRead":       borrowRead,
			"Conn.ReturnRead":       borrowRead,
			"Conn.BorrowWrite":      borrowWrite,
			"Conn.ReturnWrite":      borrowWrite,
			"Conn.Shutdown":         func(s *Scene, c conn) error { return c.Shutdown(s.Context) },
			"Conn.SetDeadline":      func(_ *Scene, c conn) error { return c.SetDeadline(time.Now()) },
			"Conn.SetReadDeadline":  func(_ *Scene, c conn) error { return c.SetReadDeadline(time.Now()) },
			"Conn.SetWriteDeadline": func(_ *Scene, c conn) error { return c.SetWriteDeadline(time.Now()) },
		},
	}
}

func streamListenerSubject(address string) racer {
	type listener = *rdmanet.Listener
	return Subject[listener]{
		Name: "rdmanet.Listener", Standalone: true,
		Make: func(s *Scene) (listener, io.Closer) { return itself(s.listen(address))(s) },
		Calls: map[string]Call[listener]{
			"Listener.AcceptRDMA": func(s *Scene, l listener) error { return errorOf(l.AcceptRDMA(s.Context)) },
			"Listener.Accept": func(s *Scene, l listener) error {
				if err := s.Context.Err(); err != nil {
					return err
				}
				return errorOf(l.Accept())
			},
		},
	}
}
