// Package bench measures bandwidth, message rate and latency between two hosts.
//
// The client sends its [Plan] over TCP and makes all requests. The server only
// offers memory and receives, and at the end proves what its memory holds.
package bench

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/goverbs/goverbs/uverbs"
)

// An Op is the request that is measured.
type Op string

// The operations.
const (
	Send   Op = "send"
	Write  Op = "write"
	Read   Op = "read"
	Atomic Op = "atomic" // fetch-and-add

	Transfer Op = "transfer" // a write through package transfer
)

// serverAccess is what each operation needs of the server's memory.
var serverAccess = map[Op]uverbs.Access{
	Send: uverbs.AccessLocalWrite, Write: uverbs.AccessRemoteWrite,
	Read: uverbs.AccessRemoteRead, Atomic: uverbs.AccessRemoteAtomic,
}

// AtomicSize is the only size of an atomic request.
const AtomicSize = 8

// Bounds on what a client can make a server allocate.
const (
	maxSize     = 1 << 30
	maxSizes    = 64
	maxQPs      = 4096
	maxInFlight = 1 << 20
)

// A Plan says what to measure.
type Plan struct {
	Op         Op
	Sizes      []int
	Iterations int           // requests on each QP, for each size
	Duration   time.Duration // if set, how long each measurement runs instead
	QPs        int
	Depth      int // requests in flight on each QP
	Batch      int // requests to one doorbell
	Inline     int // the largest size to send inline
	MTU        int // zero for the ports' own
}

// Validate checks what can be checked without a device.
func (p *Plan) Validate() error {
	_, known := serverAccess[p.Op]
	switch {
	case !known && p.Op != Transfer:
		return fmt.Errorf("unknown operation %q; there are send, write, read, atomic and transfer", p.Op)
	case len(p.Sizes) == 0 || len(p.Sizes) > maxSizes || slices.Min(p.Sizes) < 1 || p.largest() > maxSize:
		return fmt.Errorf("a size must be from 1 to %d", maxSize)
	case p.Op == Atomic && !slices.Equal(p.Sizes, []int{AtomicSize}):
		return fmt.Errorf("an atomic request always has %d bytes", AtomicSize)
	case p.Op == Transfer && (p.QPs != 1 || p.Batch != 1 || p.MTU != 0):
		return errors.New("transfer chooses its own QPs, batches and MTU")
	case p.Iterations < 1 || p.Duration < 0:
		return errors.New("the number of requests and the duration must be positive")
	case p.QPs < 1 || p.QPs > maxQPs:
		return fmt.Errorf("the number of QPs must be from 1 to %d", maxQPs)
	case p.Depth < 1 || p.Depth > maxInFlight/p.QPs:
		return fmt.Errorf("the depth must be from 1 to %d", maxInFlight/p.QPs)
	case p.Batch < 1 || p.Batch > p.Depth:
		return fmt.Errorf("the batch must be from 1 to the depth, %d", p.Depth)
	case p.Inline < 0 || p.Inline > 0 && p.Op != Send && p.Op != Write:
		return errors.New("the inline size cannot be negative, and is only for send and write")
	}
	return nil
}

func (p *Plan) largest() int { return slices.Max(p.Sizes) }

// A Result is the measurement of one size.
type Result struct {
	Op                Op      `json:"op"`
	Size              int     `json:"size"`
	QPs               int     `json:"qps"`
	Messages          int     `json:"messages"`
	Seconds           float64 `json:"seconds"`
	BytesPerSecond    float64 `json:"bytesPerSecond"`
	MessagesPerSecond float64 `json:"messagesPerSecond"`
	Latency           Latency `json:"latency"`
}

// Latency is the time from posting a lone request to polling its completion.
type Latency struct {
	Samples int           `json:"samples"`
	Min     time.Duration `json:"minNs"`
	P50     time.Duration `json:"p50Ns"`
	P99     time.Duration `json:"p99Ns"`
	P999    time.Duration `json:"p999Ns"`
	Max     time.Duration `json:"maxNs"`
}

// summarize takes percentiles by nearest rank. It sorts samples, which is not empty.
func summarize(samples []time.Duration) Latency {
	slices.Sort(samples)
	n := len(samples)
	at := func(perMille int) time.Duration { return samples[(n*perMille+999)/1000-1] }
	return Latency{Samples: n, Min: samples[0], P50: at(500), P99: at(990), P999: at(999), Max: samples[n-1]}
}
