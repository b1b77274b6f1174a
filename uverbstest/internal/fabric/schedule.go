package fabric

import (
	"cmp"
	"container/heap"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

const (
	never = time.Duration(math.MaxInt64)

	// idleDelay is how long work waits if nobody polls or sleeps.
	idleDelay = time.Millisecond
)

// A scheduler decides when the devices work. They do so in a Poll that finds nothing, which is fast and repeatable,
// and otherwise in the fabric's goroutine.
type scheduler struct {
	start time.Time
	order *rand.Rand // which request comes next
	pace  *rand.Rand // how many come in one Poll

	ready  []*qp
	timers timerHeap
	serial uint64
	parked []*timer
	armed  int // CQs that somebody may be sleeping on

	worker  sync.WaitGroup
	kick    chan struct{}
	alarm   *time.Timer
	alarmAt time.Duration
	soon    bool // The alarm is at most idleDelay away.
	closed  bool
}

func (f *Fabric) lock() *Fabric {
	f.mu.Lock()
	return f
}

// unlock first makes sure that whatever work has arisen will be done.
func (f *Fabric) unlock() {
	f.plan()
	f.mu.Unlock()
}

func (s *scheduler) now() time.Duration { return time.Since(s.start) }

func (s *scheduler) plan() {
	at := never
	switch {
	case len(s.ready) == 0:
	case s.armed > 0:
		signal(s.kick)
	case !s.soon:
		at, s.soon = s.now()+idleDelay, true
	}
	if len(s.timers) > 0 {
		at = min(at, s.timers[0].at)
	}
	if at < s.alarmAt && !s.closed {
		s.alarmAt = at
		s.alarm.Reset(at - s.now())
	}
}

func (f *Fabric) work() {
	for closed := false; !closed; {
		select {
		case <-f.kick:
		case <-f.alarm.C:
		}
		f.lock()
		f.alarm.Stop()
		f.alarmAt, f.soon, closed = never, false, f.closed
		f.run(math.MaxInt)
		f.unlock()
	}
}

// nudge does some of the work that waits. A program thus cannot count on its completions coming together.
func (s *scheduler) nudge() {
	const largestShift = 8
	if len(s.ready) > 0 {
		s.run(1 << s.pace.IntN(largestShift+1))
	} else {
		s.run(0)
	}
}

// run fires the timers that are due, and then lets QPs take so many steps.
func (s *scheduler) run(steps int) {
	if len(s.timers) > 0 {
		for now := s.now(); len(s.timers) > 0 && s.timers[0].at <= now; {
			t := s.timers[0]
			fire := t.fire
			s.stop(&t)
			fire()
		}
	}
	for ; steps > 0 && len(s.ready) > 0; steps-- {
		i := 0
		if len(s.ready) > 1 {
			i = s.order.IntN(len(s.ready))
		}
		q := s.ready[i]
		if q.step(); !q.hasWork() {
			last := len(s.ready) - 1
			s.ready[i], s.ready[last] = s.ready[last], nil
			s.ready, q.scheduled = s.ready[:last], false
		}
	}
}

// schedule gives the QP a turn, if it has work.
func (q *qp) schedule() {
	if !q.scheduled && q.hasWork() {
		q.scheduled = true
		q.f.ready = append(q.f.ready, q)
	}
}

// A timer calls a function under the fabric's lock.
type timer struct {
	at     time.Duration // or for a parked timer, its delay
	serial uint64
	index  int // in the heap, or -1
	fire   func()
	awaits *recvQueue
}

// after starts a timer.
func (s *scheduler) after(delay time.Duration, fire func()) *timer {
	t := &timer{at: delay, fire: fire}
	s.begin(t)
	return t
}

func (s *scheduler) begin(t *timer) {
	now := s.now()
	s.serial++
	t.at, t.serial = now+min(t.at, never-now), s.serial
	heap.Push(&s.timers, t)
}

// stop ends a timer, which may be nil or have fired, and sets the variable to nil.
func (s *scheduler) stop(variable **timer) {
	t := *variable
	if t == nil {
		return
	}
	if t.index >= 0 {
		heap.Remove(&s.timers, t.index)
	}
	t.fire, *variable = nil, nil
}

// park makes a timer that starts only when the queue gets a receive, or when anything about the fabric changes. It
// stands for retries without end, which would turn an hour of fake time into millions of steps.
func (s *scheduler) park(awaits *recvQueue, delay time.Duration, fire func()) *timer {
	t := &timer{at: delay, index: -1, fire: fire, awaits: awaits}
	s.parked, awaits.awaited = append(s.parked, t), true
	return t
}

// unpark starts the timers that await a queue, or with nil all.
func (s *scheduler) unpark(queue *recvQueue) {
	s.parked = slices.DeleteFunc(s.parked, func(t *timer) bool {
		due := queue == nil || t.awaits == queue
		if due && t.fire != nil {
			s.begin(t)
		}
		return due
	})
}

type timerHeap []*timer

func (h timerHeap) Len() int { return len(h) }

func (h timerHeap) Less(i, j int) bool {
	return cmp.Or(cmp.Compare(h[i].at, h[j].at), cmp.Compare(h[i].serial, h[j].serial)) < 0
}

func (h timerHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *timerHeap) Push(v any) {
	t := v.(*timer)
	t.index = len(*h)
	*h = append(*h, t)
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last], t.index = nil, -1
	*h = (*h)[:last]
	return t
}
