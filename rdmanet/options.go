package rdmanet

import (
	"cmp"
	"fmt"
	"log/slog"
	"net"
	"time"

	"github.com/goverbs/goverbs/internal/hostport"
	"github.com/goverbs/goverbs/internal/ibta"
	"github.com/goverbs/goverbs/internal/rsocket"
	"github.com/goverbs/goverbs/rdmacm"
	"github.com/goverbs/goverbs/uverbs"
)

// Options tune a connection. The zero value of each field is its default, and
// the two ends of a connection need not agree.
type Options struct {
	// ReadBuffer and WriteBuffer are sizes in bytes, from 4 KiB to 512 MiB.
	// The default is 128 KiB each. Both are pinned while the connection is
	// open, and count against RLIMIT_MEMLOCK.
	ReadBuffer, WriteBuffer int

	// KeepAlive is the time between probes of the peer while a call is
	// blocked. The default is 15 s. A negative value turns probes off, and a
	// reader then waits for ever for a host that has vanished.
	KeepAlive time.Duration

	// Linger bounds how long Close waits for written data to be acknowledged.
	// The default is 10 s. A negative value means no wait.
	Linger time.Duration

	// MTU caps the bytes of payload in a packet, for a path that carries less than
	// its ends do: 256, 512, 1024, 2048 or 4096. The default is the port's. A C peer
	// that dials with a larger one is refused, and Accept reports that.
	MTU int

	// AckTimeout, TOS and Logger are as in [rdmacm.Config].
	AckTimeout time.Duration
	TOS        uint8
	Logger     *slog.Logger `json:"-"`
}

const (
	defaultBuffer    = 128 << 10
	defaultKeepAlive = 15 * time.Second
	defaultLinger    = 10 * time.Second
)

func (o Options) withDefaults() (Options, error) {
	o.ReadBuffer = cmp.Or(o.ReadBuffer, defaultBuffer)
	o.WriteBuffer = cmp.Or(o.WriteBuffer, defaultBuffer)
	o.KeepAlive = cmp.Or(o.KeepAlive, defaultKeepAlive)
	o.Linger = cmp.Or(o.Linger, defaultLinger)
	if err := cmp.Or(checkBuffer("ReadBuffer", o.ReadBuffer), checkBuffer("WriteBuffer", o.WriteBuffer)); err != nil {
		return o, err
	}
	if _, ok := ibta.EncodeMTU(o.MTU); !ok && o.MTU != 0 {
		return o, fmt.Errorf("%w: MTU is %d, want 256, 512, 1024, 2048 or 4096", uverbs.ErrInvalid, o.MTU)
	}
	o.ReadBuffer += o.ReadBuffer % 2 // it is offered to the peer in halves
	return o, nil
}

func checkBuffer(name string, size int) error {
	if size < rsocket.MinRing || size > rsocket.MaxRing {
		return fmt.Errorf("%w: %s is %d bytes, want %d to %d", uverbs.ErrInvalid, name, size, rsocket.MinRing,
			rsocket.MaxRing)
	}
	return nil
}

func (o Options) config() rdmacm.Config {
	return rdmacm.Config{AckTimeout: o.AckTimeout, TOS: o.TOS, Logger: o.Logger}
}

// familyOf also takes TCP's names, which is what net/http passes to a dialer.
func familyOf(network string) (hostport.Family, error) {
	switch network {
	case "rdma", "tcp":
		return hostport.Any, nil
	case "rdma4", "tcp4":
		return hostport.IPv4, nil
	case "rdma6", "tcp6":
		return hostport.IPv6, nil
	}
	return "", net.UnknownNetworkError(network)
}
