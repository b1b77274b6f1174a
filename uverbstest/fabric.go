package uverbstest

import (
	"math/rand/v2"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/uverbs"
	"github.com/goverbs/goverbs/uverbstest/internal/fabric"
)

// The addresses of the two devices of a pair.
const (
	AddrA = "192.0.2.1"
	AddrB = "192.0.2.2"
)

const seedVariable = "UVERBSTEST_SEED"

// A Config describes a fabric. The zero value is usable.
type Config struct {
	// Seed decides the fabric's choices. If it is zero, the environment variable UVERBSTEST_SEED gives it, or else
	// chance. It cannot decide how Go schedules the test's own goroutines.
	Seed uint64

	// Model is that of every device that names none; [ConnectX] if zero.
	Model Model

	// FailOnLeaks fails the test if it ends with an object, a connection or a device open, other than the devices
	// of a pair.
	FailOnLeaks bool

	// IgnoreTargetRaces hides remote writes and atomics from the race detector at their target. It is for programs
	// that read memory while peers write it, and validate what they have read.
	IgnoreTargetRaces bool
}

// A Fabric is a network of hosts inside the process. Every device reaches every other of its link layer, until a
// fault says otherwise. Its methods are safe for concurrent use, and fail the test on a bad argument.
//
// Methods name a port, or the device that has it, by one of the port's IP addresses.
type Fabric struct {
	tb     testing.TB
	config Config
	net    *fabric.Fabric

	mu     sync.Mutex
	paired []*uverbs.Device
}

// New returns an empty fabric, which ends with the test. A device that is still open then is lost.
func New(tb testing.TB, cfg Config) *Fabric {
	tb.Helper()
	if cfg.Seed == 0 {
		cfg.Seed = chooseSeed(tb)
	}
	f := &Fabric{tb: tb, config: cfg}
	f.net = fabric.New(fabric.Config{
		Seed: cfg.Seed, IgnoreTargetRaces: cfg.IgnoreTargetRaces, TraceObjects: cfg.FailOnLeaks,
	})
	tb.Cleanup(f.end)
	return f
}

func chooseSeed(tb testing.TB) uint64 {
	tb.Helper()
	text := strings.TrimSpace(os.Getenv(seedVariable))
	if text == "" {
		return 1 + uint64(rand.Uint32())
	}
	seed, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		tb.Fatalf("uverbstest: %s is %.40q, and must be a decimal number of at most 64 bits", seedVariable, text)
	}
	return seed
}

func (f *Fabric) end() {
	f.mu.Lock()
	defer f.mu.Unlock()
	leaks := append(f.net.OpenIDs(), f.net.OpenObjects()...)
	for _, dev := range f.paired {
		if err := dev.Close(); err != nil {
			f.tb.Errorf("uverbstest: %v", err)
		}
	}
	if leaks = append(leaks, f.net.OpenDevices()...); f.config.FailOnLeaks && len(leaks) > 0 {
		f.tb.Errorf("uverbstest: the test left open:\n\t%s", strings.Join(leaks, "\n\t"))
	}
	f.net.Close()
	if f.tb.Failed() {
		f.tb.Logf("uverbstest: the seed was %d; to repeat its choices, set %s=%[1]d or Config.Seed", f.Seed(),
			seedVariable)
	}
}

// Seed returns the seed in use, from which a test can derive choices of its own.
func (f *Fabric) Seed() uint64 { return f.config.Seed }

// Pair returns two open devices of a new fabric that reach each other. It is New(tb, Config{}).Pair().
func Pair(tb testing.TB) (a, b *uverbs.Device) {
	tb.Helper()
	return New(tb, Config{}).Pair()
}

// Pair adds two hosts, at [AddrA] and [AddrB], and opens their devices. It closes them, with all that was made from
// them, when the test ends.
func (f *Fabric) Pair() (a, b *uverbs.Device) {
	f.tb.Helper()
	open := func(addr string) *uverbs.Device {
		f.tb.Helper()
		dev, err := f.Host(addr).Open("")
		f.check("open a pair", err)
		f.mu.Lock()
		defer f.mu.Unlock()
		f.paired = append(f.paired, dev)
		return dev
	}
	return open(AddrA), open(AddrB)
}

func (f *Fabric) check(op string, err error) {
	f.tb.Helper()
	if err != nil {
		f.tb.Fatalf("uverbstest: %s: %v", op, err)
	}
}

func (f *Fabric) host(op string, h uverbs.Host) *fabric.Host {
	f.tb.Helper()
	host, ok := driver.HostRef(h).Host().(*fabric.Host)
	if !ok || host.Fabric() != f.net {
		f.tb.Fatalf("uverbstest: %s: the host is not one of this fabric; get it from Fabric.Host or Device.Host", op)
	}
	return host
}

func (f *Fabric) addr(op, text string) netip.Addr {
	f.tb.Helper()
	addr, err := netip.ParseAddr(strings.TrimSpace(text))
	f.check(op, err)
	return addr.Unmap().WithZone("")
}

func (f *Fabric) port(op, addr string) *fabric.Port {
	f.tb.Helper()
	port, err := f.net.Port(f.addr(op, addr))
	f.check(op, err)
	return port
}
