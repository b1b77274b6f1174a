package eventq

import "errors"

// Source is a producer's hold on a [Queue], which cannot be closed under it.
type Source[T any] struct {
	queue  *Queue[T]
	name   string
	closed bool // guarded by queue.mu
}

// Bind adds a source. Its name appears in errors and error entries, and need
// not be unique.
func (q *Queue[T]) Bind(name string) (*Source[T], error) {
	if name == "" {
		return nil, errors.New("eventq: a source needs a name")
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return nil, ErrClosed
	}
	if q.ring == nil {
		return nil, errors.New("eventq: the zero Queue holds nothing; make one with New")
	}
	s := &Source[T]{queue: q, name: name}
	q.sources[s] = struct{}{}
	return s, nil
}

// Write adds an event and never blocks. If there is no room the event is
// dropped: Write returns [ErrFull] and a reader gets an [*OverflowError].
func (s *Source[T]) Write(event T) error {
	return s.queue.write(s, ErrorEntry[T]{Event: event, Source: s.name})
}

// WriteError is like [Source.Write], but adds an error entry.
func (s *Source[T]) WriteError(event T, err error) error {
	if err == nil {
		return errNilCause
	}
	return s.queue.write(s, ErrorEntry[T]{Event: event, Err: err, Source: s.name})
}

// Close unbinds the source. What it wrote stays in the queue. Closing twice is
// harmless.
func (s *Source[T]) Close() error {
	s.queue.mu.Lock()
	defer s.queue.mu.Unlock()
	s.closed = true
	delete(s.queue.sources, s)
	return nil
}
