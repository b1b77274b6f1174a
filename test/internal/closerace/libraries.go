package closerace

import (
	"cmp"
	"errors"
	"io"
	"sync/atomic"

	"github.com/goverbs/goverbs/eventq"
	"github.com/goverbs/goverbs/mrcache"
	"github.com/goverbs/goverbs/uverbs"
)

func librarySubjects() []racer {
	return []racer{cacheSubject(), notifierSubject(), eventQueueSubject(), sourceSubject()}
}

func cacheSubject() racer {
	type cache = *mrcache.Cache
	buffer := make([]byte, 64)
	use := func(_ *Scene, c cache) error {
		region, err := c.Acquire(buffer, uverbs.AccessLocalWrite)
		_, _ = region.Local(), region.Remote()
		region.Release()
		return err
	}
	return Subject[cache]{
		Name: "Cache",
		Make: func(s *Scene) (cache, io.Closer) { return itself(mrcache.New(s.PD, mrcache.Config{}))(s) },
		Calls: map[string]Call[cache]{
			// A hit needs no device, so it works after the device's Close.
			"Cache.Acquire": func(s *Scene, c cache) error { return cmp.Or(use(s, c), errorOf(s.Device.Port(1))) },
			"Cache.Invalidate": func(s *Scene, c cache) error {
				c.Invalidate(buffer)
				return use(s, c)
			},
		},
	}
}

func notifierSubject() racer {
	type notifier = *mrcache.Notifier
	var cookies atomic.Uint64
	watch := func(s *Scene, n notifier) error {
		cookie := mrcache.Cookie(cookies.Add(1))
		return cmp.Or(n.Watch(s.mapped, cookie), n.Stop(cookie))
	}
	return Subject[notifier]{
		Name: "Notifier", Standalone: true,
		Make: func(s *Scene) (notifier, io.Closer) {
			s.mapped = kept(s.PD.CreateMR(offHeap))(s).Bytes()
			return itself(mrcache.OpenNotifier())(s)
		},
		Calls: map[string]Call[notifier]{
			"Notifier.Watch": watch,
			"Notifier.Stop":  watch,
			"Notifier.Wait":  func(s *Scene, n notifier) error { return errorOf(n.Wait(s.Context)) },
		},
	}
}

var errEvent = errors.New("the error of an event")

// ordinary hides what a queue says when it is empty or full.
func ordinary(err error) error { return Tolerate(err, eventq.ErrEmpty, eventq.ErrFull) }

func eventQueueSubject() racer {
	type queue = *eventq.Queue[uverbs.Event]
	return Subject[queue]{
		Name: "Queue", Standalone: true,
		Make: func(s *Scene) (queue, io.Closer) { return itself(eventq.New[uverbs.Event](queueDepth))(s) },
		Calls: map[string]Call[queue]{
			"Queue.Write": func(_ *Scene, q queue) error { return ordinary(q.Write(uverbs.Event{})) },
			"Queue.WriteError": func(_ *Scene, q queue) error {
				return ordinary(q.WriteError(uverbs.Event{}, errEvent))
			},
			"Queue.Read":      func(_ *Scene, q queue) error { return ordinary(errorOf(q.Read())) },
			"Queue.Peek":      func(_ *Scene, q queue) error { return ordinary(errorOf(q.Peek())) },
			"Queue.ReadError": func(_ *Scene, q queue) error { return ordinary(errorOf(q.ReadError())) },
			"Queue.Wait":      func(s *Scene, q queue) error { return errorOf(q.Wait(s.Context)) },
			"Queue.Bind":      func(_ *Scene, q queue) error { return discard(q.Bind("source")) },
			"Device.Notify": func(s *Scene, q queue) error {
				defer s.Device.StopNotify(q)
				return s.Device.Notify(q)
			},
		},
	}
}

func sourceSubject() racer {
	type source = *eventq.Source[int]
	return Subject[source]{
		Name: "Source", Standalone: true,
		Make: func(s *Scene) (source, io.Closer) {
			return itself(kept(eventq.New[int](queueDepth))(s).Bind("source"))(s)
		},
		Calls: map[string]Call[source]{
			"Source.Write":      func(_ *Scene, from source) error { return ordinary(from.Write(1)) },
			"Source.WriteError": func(_ *Scene, from source) error { return ordinary(from.WriteError(1, errEvent)) },
		},
	}
}
