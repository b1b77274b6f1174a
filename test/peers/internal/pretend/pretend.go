// Package pretend is a kernel with one RDMA device and nothing behind it.
//
// It serves the unmodified libibverbs, whose calls into libc this package
// replaces within the test binary, and uverbs, through [kernel.Substitute].
// Each context numbers its objects alike, so two libraries that send the same
// commands get the same answers, and whatever then differs is their doing.
//
// The kernel answers the part of each command that all devices share, with the
// layouts of the system's headers, not those of internal/sys/abi. A [Driver] adds
// the rest.
package pretend

import (
	"net/netip"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/goverbs/goverbs/internal/sys/ucma"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/internal/sys/kernel"
)

// A Device describes what the kernel offers.
type Device struct {
	Name           string
	DriverID       uint32
	ABI            int    // the version of the driver's interface; zero stands for 1
	Vendor, Part   uint32 // PCI identifiers
	IWARP          bool   // the node is an RNIC
	Limits         Limits
	Link           Link
	MTU            int
	MaxMessageSize uint32

	// NewDriver is called for each context.
	NewDriver func(*Context) Driver
}

func (d Device) abi() int { return max(d.ABI, 1) }

// Limits are the answers to QUERY_DEVICE that differ between devices.
type Limits struct {
	QueueDepth, SGEs, ReadSGEs uint32
	SRQSGEs                    uint32 // zero for a device without SRQs
	Flags                      uint64 // enum ib_uverbs_device_cap_flags
	RawPacketFlags             uint32
	MulticastGroups            uint32
	DeviceMemory               uint64 // in bytes
	Atomics                    bool
	ClockKHz                   uint64 // zero for a device without timestamps
}

// A Link is the link layer of the only port.
type Link uint8

// The link layers, as the kernel numbers them.
const (
	Unspecified Link = iota
	InfiniBand
	Ethernet
)

// LID is the port's address on InfiniBand.
const LID = 7

// GID returns the only entry in the port's GID table. On Ethernet it is of
// RoCE v2.
func (d Device) GID() netip.Addr {
	if d.Link == Ethernet {
		return netip.MustParseAddr("::ffff:192.0.2.1")
	}
	return netip.MustParseAddr("fe80::1")
}

// A Driver is the device's own part of one context.
type Driver interface {
	// Serve sees every command after the kernel has answered the shared
	// part. An error that wraps no errno fails the test, too.
	Serve(*Call) error
}

// A Kernel serves one device.
type Kernel struct {
	tb     testing.TB
	device Device
	index  uint32 // of the device

	mu       sync.Mutex
	contexts []*Context

	cm connectionManager
}

// running is the kernel that the replaced libc functions reach.
var running atomic.Pointer[Kernel]

// started gives each kernel's device a new index, or libibverbs would keep what it knows of the last one.
var started atomic.Uint32

// Start shows the device, and no other, to both libraries until the test ends.
// It also clears the variables that tune the C providers.
func Start(tb testing.TB, d Device) *Kernel {
	tb.Helper()
	k := &Kernel{tb: tb, device: d, index: started.Add(1)}
	require.True(tb, running.CompareAndSwap(nil, k), "another pretend kernel is running")
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "MLX5_") {
			tb.Setenv(name, "") // so that the value comes back
			require.NoError(tb, os.Unsetenv(name))
		}
	}
	restore := kernel.Substitute(system{k})
	restoreCM := ucma.Substitute(cmDevice{k})
	tb.Cleanup(func() {
		restore()
		restoreCM()
		k.cm.release()
		running.Store(nil)
		for _, c := range k.contexts {
			c.release()
		}
	})
	writeSysfs(tb, d)
	return k
}

// Newest returns the context that was opened last, by either library.
func (k *Kernel) Newest() *Context {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.contexts[len(k.contexts)-1]
}
