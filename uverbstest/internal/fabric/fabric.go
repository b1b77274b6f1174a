// Package fabric simulates hosts, their RDMA devices and the network between them, behind the provider contract.
//
// A request takes this path:
//
//  1. The poster builds it in memory of its own, and Commit puts it in the QP's queue (sendqueue.go).
//  2. Later the scheduler picks that QP (schedule.go), which checks the request's buffers and sends it (requester.go).
//  3. Faults may lose it or hold it up (rule.go, wire.go). A message travels whole, as one packet.
//  4. The target checks it and carries it out (responder.go, datagram.go).
//  5. The reply comes back at once or never. It ends the request, or a timer sends the request again.
//
// One lock guards a whole fabric. Exported methods take it, and the others expect it to be held.
package fabric

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"sync"
	"time"

	"github.com/goverbs/goverbs/uverbstest/internal/dma"
)

// A Config describes a fabric.
type Config struct {
	Seed              uint64
	IgnoreTargetRaces bool
	TraceObjects      bool // Each object remembers where it was made.
}

// A Fabric is a network of hosts.
type Fabric struct {
	config Config

	mu sync.Mutex
	scheduler
	dma     dma.Engine
	handled sync.Cond // An asynchronous event has been handled.

	hosts   []*Host
	ports   []*Port              // A port's LID is its index plus firstLID.
	named   map[netip.Addr]*Port // by each IP address that a port has, or was the last to have
	byGID   map[netip.Addr]*Port
	dmaBufs map[fileID][]byte

	rules      []*Rule
	partitions map[[2]*Host]bool
	pipes      []*pipe // those that hold packets
	luck       *rand.Rand

	// Scratch space, so that a request that meets no fault allocates nothing.
	packet         packet
	source, target dma.List
}

// New returns an empty fabric.
func New(cfg Config) *Fabric {
	f := &Fabric{
		config: cfg, dma: dma.Engine{HideTargets: cfg.IgnoreTargetRaces},
		named: map[netip.Addr]*Port{}, byGID: map[netip.Addr]*Port{}, dmaBufs: map[fileID][]byte{},
		partitions: map[[2]*Host]bool{},
	}
	// Each kind of choice has a stream of its own, so that how often the program polls does not change the others.
	stream := func(n uint64) *rand.Rand { return rand.New(rand.NewPCG(cfg.Seed, n)) }
	f.luck = stream(0)
	f.scheduler = scheduler{
		start: time.Now(), order: stream(1), pace: stream(2),
		kick: make(chan struct{}, 1), alarm: time.NewTimer(never), alarmAt: never,
	}
	f.handled.L = &f.mu
	f.worker.Go(f.work)
	return f
}

// Close loses every device, and ends the fabric's goroutine.
func (f *Fabric) Close() {
	f.lock()
	for _, h := range f.hosts {
		for _, d := range h.devices {
			d.lose()
		}
		h.endIDs(func(*cmID) bool { return true })
		f.awaitEvents(h)
		for _, d := range h.devices {
			for _, c := range d.sessions {
				c.endReaders()
			}
		}
	}
	f.closed = true
	signal(f.kick)
	f.unlock()
	f.worker.Wait()
}

// Port returns the port that an IP address names.
func (f *Fabric) Port(addr netip.Addr) (*Port, error) {
	defer f.lock().unlock()
	if p := f.named[addr]; p != nil {
		return p, nil
	}
	return nil, fmt.Errorf("no port of the fabric has the address %s", addr)
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
