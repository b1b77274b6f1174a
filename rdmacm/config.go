package rdmacm

import (
	"context"
	"log/slog"
	"net/netip"
	"time"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/ibta"
	"github.com/goverbs/goverbs/internal/machine"
	"github.com/goverbs/goverbs/uverbs"
)

// Config is what must be settled before there is a route. The zero value is usable.
type Config struct {
	// Source is the address to connect from. The default follows the route,
	// and port 0 is a free port. Listeners ignore it.
	Source netip.AddrPort

	// TOS is the type of service: the IP header's byte on RoCE, and on
	// InfiniBand a class of service. A listener's default is that of each request.
	TOS uint8

	// AckTimeout is how long the queue pair waits for an acknowledgement
	// before it sends again, rounded up to 4.096 µs times a power of two. The
	// default comes from the path: on RoCE, from 0.5 s to 2 s. A listener's
	// default is that of each request, up to 8.6 s.
	AckTimeout time.Duration

	// ReuseAddr lets connections that all set it share a Source. A listener
	// is always alone on its address.
	ReuseAddr bool

	// Backlog is how many requests a listener holds for Next. It refuses those
	// beyond. The default is 128.
	Backlog int

	// IPv6Only keeps IPv4 peers from a listener on the IPv6 wildcard.
	IPv6Only bool

	// Host is the machine to connect from or to listen on; this one if zero.
	Host uverbs.Host `json:"-"`

	// Logger hears of connections that are made, refused or ended, and of a listener's failover. With nil, nothing
	// is logged.
	Logger *slog.Logger `json:"-"`
}

const defaultBacklog = 128

func (c Config) check() error {
	if c.Backlog < 0 || c.Backlog > driver.MaxBacklog {
		return invalidf("Backlog is %d, want 0 to %d", c.Backlog, driver.MaxBacklog)
	}
	if _, ok := ibta.EncodeTimeout(c.AckTimeout); !ok {
		return invalidf("AckTimeout is %v, want 0 to %v", c.AckTimeout, ibta.LongestTimeout.Duration())
	}
	return nil
}

// log says what became of a route.
func (c Config) log(level slog.Level, message string, r Route, cause error) {
	if c.Logger == nil {
		return
	}
	attrs := []slog.Attr{slog.String("device", r.Device), slog.Any("local", r.Local), slog.Any("remote", r.Remote)}
	if cause != nil {
		attrs = append(attrs, slog.Any("cause", cause))
	}
	c.Logger.LogAttrs(context.Background(), level, message, attrs...)
}

// system returns what stands behind Host.
func (c Config) system() driver.Host { return machine.Or(driver.HostRef(c.Host)) }

// spec describes a CM identifier with the options that all kinds have.
func (c Config) spec(space driver.PortSpace) driver.CMSpec {
	spec := driver.CMSpec{Space: space, TOS: c.TOS, ReuseAddr: c.ReuseAddr}
	if space == driver.SpaceConnected {
		spec.AckTimeout, _ = ibta.EncodeTimeout(c.AckTimeout)
	}
	return spec
}

// The most private data that each message of a handshake carries. It always
// arrives padded with zeros to this length, so send a length too if it matters.
const (
	MaxConnectData = 56
	MaxAcceptData  = 196
	MaxRejectData  = 148
	MaxLookupData  = 180
	MaxAnswerData  = 136 // also when a lookup is rejected
)

func checkPrivateData(data []byte, limit int) error {
	if len(data) > limit {
		return invalidf("the private data has %d bytes, and the limit is %d", len(data), limit)
	}
	return nil
}
