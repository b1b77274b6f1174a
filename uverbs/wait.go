package uverbs

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// pollInterval is how often a CQ without interrupts is looked at for a waiter.
const pollInterval = time.Millisecond

// An arming says which completion will raise the next event.
type arming uint8

const (
	unarmed arming = iota
	armedForSolicited
	armedForAny
)

// Wait is Poll, except that it blocks until there is a completion, ctx ends or the CQ fails. It polls for
// [CQConfig.Spin] and then sleeps. That holds no thread, except that while processors are idle one waiter of a
// device keeps its own for the first 5 ms, to wake as fast as a C program. Any number of goroutines may wait;
// each completion goes to one. It replaces ibv_req_notify_cq and ibv_get_cq_event.
//
// Wait allocates nothing, except to prepare for sleeping: once for each further goroutine
// that sleeps on the CQ at the same time, and once for a new context that can end.
//
// When the device fails a QP of this CQ, one Wait returns [ErrQPFailed] in
// place of blocking, and the CQ stays usable.
//
// Cancelling ctx cancels no request: buffers stay the device's until their
// completions, which [QP.Drain] hastens.
func (cq *CQ) Wait(ctx context.Context, cs []Completion) (int, error) {
	if n, err := cq.Poll(cs); n > 0 || err != nil {
		return n, err
	}
	if cq.spin > 0 && len(cs) > 0 {
		for start, polls := time.Now(), 0; cq.keepsSpinning(time.Since(start), polls) && ctx.Err() == nil; polls++ {
			if n, err := cq.Poll(cs); n > 0 || err != nil {
				return n, err
			}
		}
	}
	return cq.sleep(ctx, cs, armedForAny)
}

// keepsSpinning also ends a spin whose clock stands still. That of testing/synctest does until all goroutines sleep.
func (cq *CQ) keepsSpinning(elapsed time.Duration, polls int) bool {
	const pollsPerTick = 64
	return elapsed < cq.spin && (elapsed > 0 || polls < pollsPerTick)
}

// Next is Wait for a single completion. If that reports a failed request, its
// [Completion.Err] is returned with it.
func (cq *CQ) Next(ctx context.Context) (Completion, error) {
	var cs [1]Completion
	if _, err := cq.Wait(ctx, cs[:]); err != nil {
		return Completion{}, err
	}
	if cs[0].Status() != StatusSuccess {
		return cs[0], cq.describeFailure(&cs[0])
	}
	return cs[0], nil
}

// WaitSolicited is Wait, except that once asleep it is woken only by a failed
// request or a message that was sent with [Solicited]. It then returns all
// kinds of completion, as it does with those that are there when it is called.
// A Wait or Ready on the same CQ can wake it early.
func (cq *CQ) WaitSolicited(ctx context.Context, cs []Completion) (int, error) {
	if err := cq.dev.require(FeatureSolicited); err != nil {
		return 0, failure("wait", cq, err)
	}
	if cq.timer == nil {
		cq.events.deliverAll() // an event left from an earlier wait would end this one
	}
	return cq.sleep(ctx, cs, armedForSolicited)
}

func (cq *CQ) sleep(ctx context.Context, cs []Completion, level arming) (int, error) {
	if len(cs) == 0 {
		return 0, failure("wait", cq, faultf(ErrInvalid, "the slice has no room for a completion"))
	}
	cq.catchUp() // This comes first, so that an old event does not wake the new waiter.
	wakeup := cq.waiters.add()
	defer cq.waiters.remove(wakeup)
	for ; ; cq.catchUp() {
		// Arming raises no event for what is already there, so the poll
		// comes after it.
		armErr := cq.arm(level)
		if n, err := cq.Poll(cs); n > 0 || err != nil {
			return n, err
		}
		if armErr != nil {
			return 0, failure("wait", cq, armErr)
		}
		if err := cq.waiters.takeAlarm(); err != nil {
			return 0, err
		}
		if err := cq.await(ctx, wakeup, level); err != nil {
			return 0, err
		}
		if n, err := cq.Poll(cs); n > 0 || err != nil {
			return n, err
		}
	}
}

func (cq *CQ) catchUp() {
	if cq.timer == nil {
		cq.events.catchUp()
	}
}

func (cq *CQ) await(ctx context.Context, wakeup chan struct{}, level arming) error {
	if cq.timer != nil {
		return park(ctx, wakeup)
	}
	return cq.events.await(ctx, cq, wakeup, level == armedForAny)
}

func park(ctx context.Context, wakeup chan struct{}) error {
	select {
	case <-wakeup:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Ready returns a channel for a select. It delivers when Poll may have a
// completion or an error to return, and wakes one goroutine. Call Ready afresh
// for each select.
func (cq *CQ) Ready() <-chan struct{} {
	w := &cq.waiters
	if cq.timer == nil && !w.selected.Load() && !w.selected.Swap(true) {
		cq.events.change(1, false) // for good: nothing tells when a select ends
	}
	select {
	case <-w.ready: // stale; the look below replaces it
	default:
	}
	if cq.arm(armedForAny) != nil || cq.holdsCompletion() || cq.ailing() {
		w.signalReady()
	}
	return w.ready
}

func (cq *CQ) holdsCompletion() bool {
	t := cq.lock.Lock()
	if t == 0 {
		return false
	}
	defer cq.lock.Unlock(t)
	if cq.backlog.len() == 0 {
		cq.fetch(1)
	}
	return cq.backlog.len() > 0
}

// arm makes sure that wake will follow the next completion of that level.
func (cq *CQ) arm(level arming) error {
	t := cq.lock.Lock()
	if t == 0 {
		return nil // Poll says that the CQ is closed
	}
	defer cq.lock.Unlock(t)
	switch {
	case cq.timer != nil:
		cq.timer.Reset(pollInterval)
	case cq.armed < level:
		if err := cq.ring.Arm(level == armedForSolicited); err != nil {
			return err
		}
		cq.armed = level
	}
	return nil
}

// notified handles an event, which has disarmed the CQ.
func (cq *CQ) notified() {
	if t := cq.lock.Lock(); t != 0 {
		cq.ring.Notified()
		cq.armed = unarmed
		cq.lock.Unlock(t)
	}
	cq.wake()
}

func (cq *CQ) wake() { cq.waiters.wakeAll() }

// waiters are the goroutines that sleep on a CQ. Each has a channel of its own,
// so none can take another's wake-up.
type waiters struct {
	mu      sync.Mutex
	wakeups []chan struct{} // the first few are in use, the rest kept for reuse
	inUse   int
	ready   chan struct{}
	alarms  []alarm
	closed  bool

	// For the device's eventReader.
	sleeper       atomic.Pointer[eventReader] // whose channel a waiter's thread sleeps on
	selected      atomic.Bool                 // Ready has been called
	followed      <-chan struct{}             // Done of the latest context
	stopFollowing func() bool
}

// An alarm is the failure of a QP that no waiter has heard of.
type alarm struct {
	qp  *QP
	err error
}

func (w *waiters) add() chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.inUse == len(w.wakeups) {
		w.wakeups = append(w.wakeups, make(chan struct{}, 1))
	}
	w.inUse++
	return w.wakeups[w.inUse-1]
}

func (w *waiters) remove(wakeup chan struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.inUse--
	w.wakeups[slices.Index(w.wakeups, wakeup)], w.wakeups[w.inUse] = w.wakeups[w.inUse], wakeup
	select {
	case <-wakeup:
	default:
	}
}

func signal(wakeup chan struct{}) {
	select {
	case wakeup <- struct{}{}:
	default:
	}
}

func (w *waiters) wakeAll() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, wakeup := range w.wakeups[:w.inUse] {
		signal(wakeup)
	}
	if reader := w.sleeper.Load(); reader != nil {
		reader.channel.Kick()
	}
	if !w.closed {
		signal(w.ready)
	}
}

func (w *waiters) signalReady() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.closed {
		signal(w.ready)
	}
}

func (w *waiters) close() {
	w.mu.Lock()
	if !w.closed {
		w.closed = true
		close(w.ready)
		w.unfollow()
	}
	w.mu.Unlock()
	w.wakeAll()
}

func (w *waiters) raiseAlarm(qp *QP, err error) {
	w.mu.Lock()
	w.alarms = append(w.alarms, alarm{qp, err})
	w.mu.Unlock()
	w.wakeAll()
}

func (w *waiters) takeAlarm() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.alarms) == 0 {
		return nil
	}
	err := w.alarms[0].err
	w.alarms = slices.Delete(w.alarms, 0, 1)
	return err
}

func (w *waiters) dropAlarms(qp *QP) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.alarms = slices.DeleteFunc(w.alarms, func(a alarm) bool { return a.qp == qp })
}

func (w *waiters) count() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.inUse
}
