package uverbs

import (
	"cmp"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/latch"
)

const (
	defaultCQDepth = 256
	defaultSpin    = 10 * time.Microsecond
)

// A CQConfig describes a completion queue. The zero value is usable.
type CQConfig struct {
	// Depth is how many completions can wait to be polled. To rule out
	// [ErrOverrun], make it the sum of the depths of the queues that report
	// here. If it is zero, the CQ starts with 256, and with [FeatureCQResize]
	// grows to that sum by itself, as far as the device and the memlock limit allow.
	Depth int

	// Vector picks one of [Attributes.CompletionVectors] interrupts.
	Vector int

	// Spin is how long Wait polls before it sleeps; 10 µs if absent.
	Spin Optional[time.Duration]

	// PollOnly makes a CQ that never interrupts. Wait and Ready then look
	// at it every millisecond.
	PollOnly bool

	// Timestamps makes the device stamp each completion.
	Timestamps bool
}

// A CQ is a completion queue, where the requests of any number of QPs end.
type CQ struct {
	lock     latch.Lock // guards ring, backlog, armed, qps and failures
	ring     driver.CQ
	backlog  backlog
	armed    arming
	qps      map[uint32]*QP // that are attached, by number
	failures uint64

	dev     *Device
	spoiled atomic.Bool // by an overrun
	depth   atomic.Int64
	spin    time.Duration
	timer   *time.Timer  // stands in for the interrupt, if there is none
	events  *eventReader // nil if there is a timer
	waiters waiters
	growth  growth
	object  object
}

// CreateCQ creates a completion queue. It replaces ibv_create_cq.
func (d *Device) CreateCQ(cfg CQConfig) (*CQ, error) {
	return produce(d, "create CQ", func() (*CQ, error) {
		cq := &CQ{dev: d, spin: cfg.Spin.Or(defaultSpin), qps: map[uint32]*QP{}}
		cq.growth.automatic = cfg.Depth == 0 && d.Features().Has(FeatureCQResize)
		err := d.checkCQConfig(&cfg)
		if err == nil && !cfg.PollOnly {
			cq.events, err = d.eventReader()
		}
		if err != nil {
			return nil, err
		}
		cq.object = d.newObject(cq, rankCQ)
		cq.waiters.ready = make(chan struct{}, 1)
		spec := driver.CQSpec{
			Depth: cfg.Depth, Vector: cfg.Vector, Cookie: cq.object.cookie, Timestamps: cfg.Timestamps, Wake: cq.wake,
			Failed: cq.noteFailure, Scatter: d.registrations.scatter,
		}
		if cq.events != nil {
			spec.Channel = cq.events.channel
		}
		if cq.ring, err = d.provider.CreateCQ(spec); err != nil {
			return nil, d.explainCreate(d.explainRings(err, cfg.Depth), rankCQ)
		}
		cq.depth.Store(int64(cq.ring.Depth()))
		cq.backlog.entries = make([]driver.Completion, 0, 1)
		if spec.Channel == nil {
			cq.timer = time.AfterFunc(pollInterval, cq.wake) // last, since it may fire at once
		}
		cq.object.adopt()
		return cq, nil
	})
}

func (d *Device) checkCQConfig(cfg *CQConfig) error {
	if cfg.Timestamps {
		if err := d.require(FeatureTimestamps); err != nil {
			return err
		}
	}
	return cmp.Or(
		sized("Depth", &cfg.Depth, defaultCQDepth, d.attr.MaxCQDepth),
		inRange("Vector", cfg.Vector, 0, max(d.attr.CompletionVectors-1, 0)))
}

// Poll fills cs with the completions that are there, oldest first, and returns their number. It never blocks. A
// failed request is a completion, not an error; the error is the CQ's own, and comes when nothing is left to
// return. It replaces ibv_poll_cq.
//
//go:nosplit
func (cq *CQ) Poll(cs []Completion) (int, error) {
	t, free := cq.lock.NextTicket()
	if !free {
		return cq.pollContended(cs)
	}
	if !cq.lock.Claim(t) {
		return cq.pollContended(cs)
	}
	if len(cq.backlog.entries) != 0 || len(cs) == 0 {
		return cq.pollBacklog(t, rawCompletions(cs))
	}
	n, err := cq.ring.Poll(rawCompletions(cs))
	if err != nil {
		return cq.pollFailed(t, n, err)
	}
	cq.lock.Unlock(t)
	if n == 0 && cq.ailing() {
		return 0, cq.pollError(nil)
	}
	return n, nil
}

func (cq *CQ) ailing() bool { return cq.spoiled.Load() || cq.dev.lost.Load() }

func (cq *CQ) pollContended(cs []Completion) (int, error) {
	t := cq.lock.Lock()
	if t == 0 {
		return 0, cq.pollError(nil)
	}
	return cq.pollBacklog(t, rawCompletions(cs))
}

func (cq *CQ) pollBacklog(t latch.Ticket, cs []driver.Completion) (int, error) {
	n := cq.backlog.take(cs)
	if n < len(cs) {
		more, err := cq.ring.Poll(cs[n:])
		if n += more; err != nil {
			return cq.pollFailed(t, n, err)
		}
	}
	cq.lock.Unlock(t)
	if n == 0 && len(cs) > 0 && cq.ailing() {
		return 0, cq.pollError(nil)
	}
	return n, nil
}

// pollFailed handles a ring that made no sense. That spoils the CQ as an
// overrun does, which is also its usual cause.
func (cq *CQ) pollFailed(t latch.Ticket, n int, err error) (int, error) {
	cq.lock.Unlock(t)
	cq.overrun()
	if n > 0 {
		return n, nil
	}
	return 0, cq.pollError(err)
}

func (cq *CQ) pollError(detail error) error {
	cause := faultf(ErrOverrun, "more completions came than its depth of %d holds, and some were lost; "+
		"make the CQ as deep as its queues together, or poll it sooner%s", cq.Depth(), cq.growth.failureNote())
	switch {
	case cq.lock.IsShut():
		cause = errIsClosed
	case cq.dev.lost.Load():
		cause = errLost
	case detail != nil:
		cause = explainf(ErrOverrun, detail, "completions were lost")
	}
	return failure("poll", cq, cause)
}

// overrun spoils the CQ for good: requests whose completions were lost would
// otherwise be waited for in vain.
func (cq *CQ) overrun() {
	if logger := cq.dev.logger.Load(); !cq.spoiled.Swap(true) && logger != nil {
		go logger.Error("CQ lost completions", "cq", cq, "depth", cq.Depth()) // as in QP.blame
	}
	cq.wake()
}

// Depth returns how many completions the CQ holds, which may be more than was
// asked for.
func (cq *CQ) Depth() int { return int(cq.depth.Load()) }

// Moderate trades latency for fewer interrupts: the device holds one back until count completions have come or
// period has passed. Zeros turn that off. It replaces ibv_modify_cq.
func (cq *CQ) Moderate(count int, period time.Duration) error {
	return cq.object.do("moderate", func() error {
		d := cq.dev
		if err := cmp.Or(d.require(FeatureCQModeration),
			inRange("the count", count, 0, d.attr.MaxModerationCount)); err != nil {
			return err
		}
		if period < 0 || period > d.attr.MaxModerationPeriod {
			return faultf(ErrInvalid, "the period is %s, and must be from 0 to %s", period, d.attr.MaxModerationPeriod)
		}
		return cq.ring.Moderate(count, period)
	})
}

// Device returns the CQ's device.
func (cq *CQ) Device() *Device { return cq.dev }

// String names the CQ.
func (cq *CQ) String() string { return fmt.Sprintf("%s CQ #%d", cq.dev, cq.object.cookie) }

// Close destroys the CQ, once its QPs are closed. Waiters get [ErrClosed]. It replaces ibv_destroy_cq.
func (cq *CQ) Close() error { return cq.object.close() }

func (cq *CQ) destroy() error {
	err := cq.lock.ShutAfter(func() error { return destroyed(cq.ring.Destroy()) })
	if err != nil {
		return err
	}
	cq.shutQueues()
	cq.ring.Release()
	return nil
}

func (cq *CQ) shutQueues() {
	cq.lock.Retire()
	cq.waiters.close()
	if cq.timer != nil {
		cq.timer.Stop()
	}
}
