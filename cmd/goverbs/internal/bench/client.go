package bench

import (
	"context"
	"errors"
	"math"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/goverbs/goverbs/uverbs"
)

const (
	// maxSamples bounds the memory, and the time, of a latency measurement.
	maxSamples = 1 << 20
	// warmUp is how many requests on each QP go unmeasured.
	warmUp = 4
)

// driver makes the requests of one size. The id of a signalled request holds
// its link's index, and above that how many requests its completion stands for.
type driver struct {
	*rig
	local    uverbs.Local
	remote   uverbs.Remote
	inline   []byte       // local's bytes, if they go inline
	quiet    uverbs.Flags // of all but the last request of a batch
	inFlight []int        // for each link
	total    uint64       // requests of the whole run
}

const countShift = 32

func (r *rig) drive(ctx context.Context) error {
	remote, err := r.greet()
	if err != nil {
		return err
	}
	d := &driver{rig: r, remote: remote, inFlight: make([]int, r.QPs)}
	if r.side.Device.Features().Has(uverbs.FeatureUnsignaled) {
		d.quiet = uverbs.Unsignaled
	}
	for _, size := range r.Sizes {
		result, err := d.measure(ctx, size)
		if err != nil {
			return err
		}
		if err := errors.Join(r.report(result), r.say(message{Result: &result})); err != nil {
			return err
		}
	}
	return d.verify()
}

// say gives the server a fresh timeout, for the message and its answer.
func (r *rig) say(m message) error {
	if err := r.conn.SetDeadline(time.Now().Add(r.Timeout)); err != nil {
		return err
	}
	return r.control.send(m)
}

func (r *rig) greet() (remote uverbs.Remote, err error) {
	if r.side, err = r.Open(r.conn, netip.Addr{}); err != nil {
		return remote, err
	}
	endpoints, err := r.build(uverbs.AccessLocalWrite,
		uverbs.QPConfig{SendDepth: r.Depth, RecvDepth: 1, MaxInline: r.Inline})
	if err != nil {
		return remote, err
	}
	if err := r.say(message{Hello: &hello{r.Plan, endpoints}}); err != nil {
		return remote, err
	}
	m, err := r.control.receive(func(m message) bool { return m.Welcome != nil && len(m.Welcome.Endpoints) == r.QPs })
	if err != nil {
		return remote, err
	}
	return m.Welcome.Memory, r.connect(m.Welcome.Endpoints)
}

func (d *driver) verify() error {
	if err := d.say(message{Done: true}); err != nil {
		return err
	}
	m, err := d.control.receive(func(m message) bool { return m.Proof != nil })
	if err != nil {
		return err
	}
	want := d.total
	if d.Op != Atomic {
		want = d.proof()
	}
	if *m.Proof != want {
		return errors.New("the server's memory does not hold what the requests should have left there")
	}
	return nil
}

func (d *driver) measure(ctx context.Context, size int) (Result, error) {
	ctx, stop := d.reaper.Watch(ctx, d.Timeout)
	defer stop()
	d.local, d.inline = d.mr.Section(0, size), nil
	if size <= d.Inline {
		d.inline = d.local.Bytes()
	}
	if _, err := d.stream(ctx, warmUp, 0); err != nil {
		return Result{}, err
	}
	start := time.Now()
	messages, err := d.stream(ctx, d.Iterations, d.Duration)
	seconds := time.Since(start).Seconds()
	if err != nil {
		return Result{}, err
	}
	latency, err := d.latency(ctx)
	rate := float64(messages) / seconds
	return Result{
		Op: d.Op, Size: size, QPs: d.QPs, Messages: messages, Seconds: seconds,
		BytesPerSecond: rate * float64(size), MessagesPerSecond: rate, Latency: latency,
	}, err
}

// stream keeps every QP full for each requests or, if it is set, for duration.
// It returns how many there were, once all have completed.
func (d *driver) stream(ctx context.Context, each int, duration time.Duration) (completed int, err error) {
	var over atomic.Bool
	if duration > 0 {
		each = math.MaxInt
		defer time.AfterFunc(duration, func() { over.Store(true) }).Stop()
	}
	left, posted := slices.Repeat([]int{each}, d.QPs), 0
	fill := func(link int) error {
		for n := min(d.Batch, left[link]); n > 0 && d.inFlight[link]+n <= d.Depth; n = min(d.Batch, left[link]) {
			if err := d.post(link, n); err != nil {
				return err
			}
			left[link] -= n
			posted += n
		}
		return nil
	}
	for link := 0; link < d.QPs && err == nil; link++ {
		err = fill(link)
	}
	for completed < posted && err == nil {
		var cs []uverbs.Completion
		cs, err = d.reaper.Next(ctx)
		for i := 0; i < len(cs) && err == nil; i++ {
			link, n := d.retire(&cs[i])
			if completed += n; !over.Load() {
				err = fill(link)
			}
		}
	}
	return completed, err
}

// latency times one request after another, on the first QP.
func (d *driver) latency(ctx context.Context) (Latency, error) {
	limit := min(d.Iterations, maxSamples)
	if d.Duration > 0 {
		limit = maxSamples
	}
	samples := make([]time.Duration, 0, limit)
	for begin := time.Now(); ; {
		start := time.Since(begin)
		if err := d.post(0, 1); err != nil {
			return Latency{}, err
		}
		cs, err := d.reaper.Next(ctx)
		end := time.Since(begin)
		if err != nil {
			return Latency{}, err
		}
		d.retire(&cs[0])
		if samples = append(samples, end-start); len(samples) == limit || d.Duration > 0 && end >= d.Duration {
			return summarize(samples), nil
		}
	}
}

// post posts n requests with one doorbell.
func (d *driver) post(link, n int) error {
	b := d.links[link].Begin()
	covers := n
	if d.quiet == 0 {
		covers = 1
	}
	id := uint64(covers)<<countShift | uint64(link)
	for range n - 1 {
		d.request(b, id, d.quiet)
	}
	d.request(b, id, 0)
	d.inFlight[link] += n
	d.total += uint64(n)
	return b.Commit()
}

func (d *driver) request(b uverbs.Batch, id uint64, flags uverbs.Flags) {
	switch {
	case d.Op == Send && d.inline != nil:
		b.SendInline(id, flags, d.inline)
	case d.Op == Send:
		b.Send(id, flags, d.local)
	case d.Op == Write && d.inline != nil:
		b.WriteInline(id, d.remote, flags, d.inline)
	case d.Op == Write:
		b.Write(id, d.remote, flags, d.local)
	case d.Op == Read:
		b.Read(id, d.remote, flags, d.local)
	default:
		b.FetchAdd(id, d.remote, 1, flags, d.local)
	}
}

func (d *driver) retire(c *uverbs.Completion) (link, n int) {
	link, n = int(uint32(c.ID())), int(c.ID()>>countShift)
	d.inFlight[link] -= n
	return link, n
}
