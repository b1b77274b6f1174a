// Package peering is what the two-host commands share: meeting over TCP,
// choosing a device, connecting QPs and collecting completions.
package peering

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"syscall"
	"time"

	"github.com/goverbs/goverbs/uverbs"
)

const (
	// A client that is started together with its server keeps trying this long.
	dialPatience = 10 * time.Second
	dialInterval = 100 * time.Millisecond
)

// Options say where the peer is and which local port to use.
type Options struct {
	Host    string // empty for the server
	TCPPort int

	Machine uverbs.Host // whose devices to use

	// What is absent is chosen.
	Device   string
	Port     int
	GIDIndex uverbs.Optional[int]

	Events  bool          // sleep for completions instead of polling
	Timeout time.Duration // how long the peer may stay silent
}

// IsClient reports whether this side starts the connection.
func (o Options) IsClient() bool { return o.Host != "" }

// Meet returns a TCP connection to the peer, which is closed when ctx ends. A
// server calls listening once it does.
func (o Options) Meet(ctx context.Context, listening func()) (net.Conn, error) {
	// A wrong device should not wait for the peer to be reported.
	if _, err := o.choose(netip.Addr{}, netip.Addr{}); err != nil {
		return nil, err
	}
	address := net.JoinHostPort(o.Host, strconv.Itoa(o.TCPPort))
	var conn net.Conn
	var err error
	if o.IsClient() {
		conn, err = dial(ctx, address)
	} else {
		conn, err = accept(ctx, address, listening)
	}
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	// Opening a device and making QPs takes far longer than a message.
	if err := conn.SetDeadline(time.Now().Add(max(o.Timeout, dialPatience))); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}

func dial(ctx context.Context, address string) (net.Conn, error) {
	dialer := net.Dialer{Timeout: dialPatience}
	for start := time.Now(); ; {
		conn, err := dialer.DialContext(ctx, "tcp", address)
		if !errors.Is(err, syscall.ECONNREFUSED) {
			return conn, err
		}
		if time.Since(start) > dialPatience {
			return nil, fmt.Errorf("%w; start the server there first, with the same command and no host", err)
		}
		time.Sleep(dialInterval)
	}
}

func accept(ctx context.Context, address string, listening func()) (net.Conn, error) {
	l, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	defer l.Close()
	defer context.AfterFunc(ctx, func() { _ = l.Close() })()
	listening()
	return l.Accept()
}
