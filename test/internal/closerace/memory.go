package closerace

import (
	"io"

	"github.com/goverbs/goverbs/uverbs"
)

// offHeap is memory that Close unmaps, so that a late use of it faults.
var offHeap = uverbs.MRConfig{Size: memorySize, Access: uverbs.AccessLocalWrite, Placement: uverbs.OffHeap}

func memorySubjects() []racer {
	return []racer{
		mrSubject(), postedMRSubject(), frameSubject(), poolSubject(), windowSubject(), deviceMemorySubject(),
	}
}

type mr = *uverbs.MR

func makeMR(s *Scene) (mr, io.Closer) { return itself(s.PD.CreateMR(offHeap))(s) }

func mrSubject() racer {
	return Subject[mr]{
		Name: "MR", Make: makeMR,
		Calls: map[string]Call[mr]{
			"MR.Section": func(_ *Scene, m mr) error { return none(m.Section(0, 8).Remote()) },
			"MR.Clear": func(_ *Scene, m mr) error {
				m.Clear()
				return ErrNone
			},
			"MR.Reregister": func(_ *Scene, m mr) error {
				return m.Reregister(uverbs.MRChange{Access: uverbs.Set(uverbs.AccessLocalWrite)})
			},
			"MR.Prefetch": func(_ *Scene, m mr) error { return Tolerate(m.Prefetch(0, 8), uverbs.ErrInvalid) },
			"NewPool":     func(_ *Scene, m mr) error { return errorOf(uverbs.NewPool(m, 512)) },
		},
	}
}

func sendFrom(s *Scene, m mr) error {
	return s.post(func(b uverbs.Batch) { b.Send(1, 0, m.Section(0, 64)) })
}

func postedMRSubject() racer {
	return Subject[mr]{
		Name: "PostedMR", Partial: true,
		Make: func(s *Scene) (mr, io.Closer) {
			s.loop(s.reliable())
			return makeMR(s)
		},
		Calls: map[string]Call[mr]{
			"Batch.Send":  sendFrom,
			"QP.PostRecv": func(s *Scene, m mr) error { return s.qp.PostRecv(1, m.Local()) },
		},
	}
}

// frameSubject is there because some cards need the processor to copy the start of a raw packet.
func frameSubject() racer {
	return Subject[mr]{
		Name: "Frame", Partial: true, Needs: uverbs.FeatureRawPacket,
		Make: func(s *Scene) (mr, io.Closer) {
			s.loop(uverbs.RawPacket)
			return makeMR(s)
		},
		Calls: map[string]Call[mr]{"Batch.Send": sendFrom},
	}
}

func poolSubject() racer {
	type pool = *uverbs.Pool
	cycle := func(_ *Scene, p pool) error {
		buffer, _ := p.Get()
		found, _ := p.Lookup(buffer.ID())
		_, _ = found.Local(), found.Bytes()
		if err := p.Put(found); err != nil {
			return err
		}
		return ErrNone
	}
	return Subject[pool]{
		Name: "Pool",
		Make: func(s *Scene) (pool, io.Closer) {
			m, closer := makeMR(s)
			return must(uverbs.NewPool(m, 512))(s), closer
		},
		Calls: map[string]Call[pool]{
			"Pool.Get": cycle, "Pool.Lookup": cycle, "Pool.Put": cycle,
			// No buffer comes back, so the callers are soon asleep.
			"Pool.Wait": func(s *Scene, p pool) error { return errorOf(p.Wait(s.Context)) },
		},
	}
}

func windowSubject() racer {
	type window = *uverbs.MW
	return Subject[window]{
		Name: "MW", Needs: uverbs.FeatureWindows,
		Make: func(s *Scene) (window, io.Closer) {
			s.loop(uverbs.RC)
			return itself(s.PD.AllocMW(uverbs.MWType1))(s)
		},
		Calls: map[string]Call[window]{
			"Batch.Bind": func(s *Scene, w window) error {
				return s.post(func(b uverbs.Batch) { b.Bind(1, w, s.word(), uverbs.AccessRemoteRead, 0) })
			},
		},
	}
}

func deviceMemorySubject() racer {
	type memory = *uverbs.DeviceMemory
	return Subject[memory]{
		Name: "DeviceMemory", Needs: uverbs.FeatureDeviceMemory,
		Make: func(s *Scene) (memory, io.Closer) { return itself(s.Device.AllocMemory(64))(s) },
		Calls: map[string]Call[memory]{
			"DeviceMemory.ReadAt":  func(_ *Scene, m memory) error { return errorOf(m.ReadAt(make([]byte, 64), 0)) },
			"DeviceMemory.WriteAt": func(_ *Scene, m memory) error { return errorOf(m.WriteAt(make([]byte, 64), 0)) },
			"PD.RegisterDeviceMemory": func(s *Scene, m memory) error {
				return discard(s.PD.RegisterDeviceMemory(m, 0, 64, 0))
			},
		},
	}
}
