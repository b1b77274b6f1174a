package eventq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
)

// maxCapacity turns an absurd capacity into an error instead of an allocation failure.
const maxCapacity = 1 << 24

// Queue is a bounded first-in, first-out queue of events. Make one with [New].
type Queue[T any] struct {
	mu      sync.Mutex
	ring    []slot[T]
	head, n int
	tailGap *OverflowError // what was lost after the newest entry
	sources map[*Source[T]]struct{}
	signal  signal
	closed  bool
}

type slot[T any] struct {
	ErrorEntry[T]                // Err is nil for a plain event
	gap           *OverflowError // what was lost just before this entry
}

// New returns a queue that holds up to capacity entries.
func New[T any](capacity int) (*Queue[T], error) {
	if capacity < 1 || capacity > maxCapacity {
		return nil, fmt.Errorf("eventq: capacity %d is not between 1 and %d", capacity, maxCapacity)
	}
	return &Queue[T]{ring: make([]slot[T], capacity), sources: map[*Source[T]]struct{}{}}, nil
}

// Write adds an event of the program's own. If there is no room it returns
// [ErrFull]; the caller still has the event, so readers see no overflow.
func (q *Queue[T]) Write(event T) error {
	return q.write(nil, ErrorEntry[T]{Event: event})
}

// WriteError is like [Queue.Write], but adds an error entry.
func (q *Queue[T]) WriteError(event T, err error) error {
	if err == nil {
		return errNilCause
	}
	return q.write(nil, ErrorEntry[T]{Event: event, Err: err})
}

// write appends e on behalf of from, which is nil for the program itself.
func (q *Queue[T]) write(from *Source[T], e ErrorEntry[T]) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed || from != nil && from.closed {
		return ErrClosed
	}
	if q.n == len(q.ring) {
		if from != nil {
			if q.tailGap == nil {
				q.tailGap = new(OverflowError)
			}
			q.tailGap.add(from.name)
		}
		return ErrFull
	}
	q.ring[(q.head+q.n)%len(q.ring)] = slot[T]{e, q.tailGap}
	q.tailGap = nil
	q.n++
	q.signal.set(true)
	return nil
}

// Read takes the next event without blocking. Its error is [ErrEmpty],
// [ErrErrorPending], [ErrClosed] or an [*OverflowError]; after the last,
// reading goes on with what followed the gap.
func (q *Queue[T]) Read() (T, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	var none T
	if gap := q.nextGap(); gap != nil {
		err := *gap
		*gap = nil
		q.signal.set(q.readable())
		return none, err
	}
	event, err := q.nextEvent()
	if err == nil {
		q.pop()
	}
	return event, err
}

// Peek returns what [Queue.Read] would, and takes nothing.
func (q *Queue[T]) Peek() (T, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if gap := q.nextGap(); gap != nil {
		var none T
		return none, &OverflowError{Lost: (*gap).Lost, Sources: slices.Clone((*gap).Sources)}
	}
	return q.nextEvent()
}

// ReadError takes the error entry that a read reported as pending. It returns
// [ErrEmpty] if the next entry is not one, as when another reader was first.
func (q *Queue[T]) ReadError() (ErrorEntry[T], error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return ErrorEntry[T]{}, ErrClosed
	}
	if q.n == 0 || q.nextGap() != nil || q.ring[q.head].Err == nil {
		return ErrorEntry[T]{}, ErrEmpty
	}
	e := q.ring[q.head].ErrorEntry
	q.pop()
	return e, nil
}

// Wait is [Queue.Read], except that it blocks while the queue is empty. What is
// already queued is returned even if ctx has ended.
func (q *Queue[T]) Wait(ctx context.Context) (T, error) {
	for {
		event, err := q.Read()
		if !errors.Is(err, ErrEmpty) {
			return event, err
		}
		select {
		case <-q.Ready():
		case <-ctx.Done():
			return event, ctx.Err()
		}
	}
}

// Ready returns a channel that is closed once a read has anything to say but
// [ErrEmpty]. Call it afresh for each select. With several readers, the read
// that follows may still find the queue empty.
func (q *Queue[T]) Ready() <-chan struct{} {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.signal.channel()
}

// Fd returns a descriptor that polls readable for as long as a read has
// anything to say but [ErrEmpty]. The first call makes it. It belongs to the
// queue: only poll it, and stop before [Queue.Close]. Off Linux the error
// matches [errors.ErrUnsupported].
func (q *Queue[T]) Fd() (int, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return -1, ErrClosed
	}
	return q.signal.descriptor()
}

// Len returns the number of events and error entries in the queue.
func (q *Queue[T]) Len() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.n
}

// Close discards what is unread and wakes all waiters. While a source is bound
// it fails with [ErrBusy], names the sources and leaves the queue usable.
// Closing twice is harmless.
func (q *Queue[T]) Close() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.sources) > 0 {
		names := make([]string, 0, len(q.sources))
		for s := range q.sources {
			names = append(names, s.name)
		}
		slices.Sort(names)
		return fmt.Errorf("%w: close its sources first: %s", ErrBusy, strings.Join(names, ", "))
	}
	q.closed, q.ring, q.n, q.tailGap = true, nil, 0, nil
	return q.signal.close()
}

// nextGap returns where the gap that is next to be read is kept, or nil.
func (q *Queue[T]) nextGap() **OverflowError {
	gap := &q.tailGap
	if q.n > 0 {
		gap = &q.ring[q.head].gap
	}
	if *gap == nil {
		return nil
	}
	return gap
}

func (q *Queue[T]) nextEvent() (T, error) {
	var none T
	switch {
	case q.closed:
		return none, ErrClosed
	case q.n == 0:
		return none, ErrEmpty
	case q.ring[q.head].Err != nil:
		return none, ErrErrorPending
	}
	return q.ring[q.head].Event, nil
}

func (q *Queue[T]) pop() {
	q.ring[q.head] = slot[T]{}
	q.head = (q.head + 1) % len(q.ring)
	q.n--
	q.signal.set(q.readable())
}

func (q *Queue[T]) readable() bool { return q.n > 0 || q.tailGap != nil }
