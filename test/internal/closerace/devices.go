package closerace

import (
	"cmp"
	"io"
	"log/slog"

	"github.com/goverbs/goverbs/eventq"
	"github.com/goverbs/goverbs/uverbs"
)

func deviceSubjects() []racer { return []racer{deviceSubject(), pdSubject(), xrcSubject()} }

func deviceSubject() racer {
	type device = *uverbs.Device
	return Subject[device]{
		Name: "Device", Standalone: true,
		Make: func(s *Scene) (device, io.Closer) { return itself(s.Open())(s) },
		Calls: map[string]Call[device]{
			"Device.AllocPD":       func(_ *Scene, d device) error { return discard(d.AllocPD()) },
			"Device.AllocMemory":   func(_ *Scene, d device) error { return discard(d.AllocMemory(64)) },
			"Device.CreateCQ":      func(_ *Scene, d device) error { return discard(d.CreateCQ(uverbs.CQConfig{})) },
			"Device.OpenXRCDomain": func(_ *Scene, d device) error { return discard(d.OpenXRCDomain(nil)) },
			"Device.Port":          func(_ *Scene, d device) error { return errorOf(d.Port(1)) },
			"Device.PKeys":         func(_ *Scene, d device) error { return errorOf(d.PKeys(1)) },
			"Device.Time":          func(_ *Scene, d device) error { return errorOf(d.Time(0)) },
			"Device.Dump":          func(_ *Scene, d device) error { return cmp.Or(d.Dump(io.Discard), ErrNone) },
			"Device.SetLogger": func(_ *Scene, d device) error {
				d.SetLogger(slog.New(slog.DiscardHandler))
				return ErrNone
			},
			"Device.Notify":     func(_ *Scene, d device) error { return notifyBriefly(d) },
			"Device.StopNotify": func(_ *Scene, d device) error { return notifyBriefly(d) },
		},
	}
}

// notifyBriefly also checks that the device lets go of the queue, which could not be closed otherwise.
func notifyBriefly(d *uverbs.Device) error {
	q, err := eventq.New[uverbs.Event](1)
	if err != nil {
		return err
	}
	err = d.Notify(q)
	d.StopNotify(q)
	return cmp.Or(q.Close(), err)
}

func pdSubject() racer {
	type pd = *uverbs.PD
	return Subject[pd]{
		Name: "PD",
		Make: func(s *Scene) (pd, io.Closer) {
			s.loop(s.reliable()) // Its endpoint is the path of an AH.
			return itself(s.Device.AllocPD())(s)
		},
		Calls: map[string]Call[pd]{
			"PD.Alloc":     func(_ *Scene, p pd) error { return discard(p.Alloc(64, 0)) },
			"PD.AllocCopy": func(_ *Scene, p pd) error { return discard(p.AllocCopy([]byte("data"), 0)) },
			"PD.Register":  func(_ *Scene, p pd) error { return discard(p.Register(make([]byte, 64), 0)) },
			"PD.CreateMR":  func(_ *Scene, p pd) error { return discard(p.CreateMR(offHeap)) },
			"PD.AllocMW":   func(_ *Scene, p pd) error { return discard(p.AllocMW(uverbs.MWType1)) },
			"PD.CreateAH":  func(s *Scene, p pd) error { return discard(p.CreateAH(s.own.Path())) },
			"PD.CreateSRQ": func(_ *Scene, p pd) error { return discard(p.CreateSRQ(uverbs.SRQConfig{})) },
			"PD.CreateQP": func(s *Scene, p pd) error {
				return discard(p.CreateQP(uverbs.QPConfig{Type: s.reliable(), SendCQ: s.CQ}))
			},
			// There is no dma-buf to be had, but the refusal comes from within the PD's lifetime.
			"PD.RegisterDMABuf": func(_ *Scene, p pd) error {
				return Tolerate(discard(p.RegisterDMABuf(nil, 0, 1, 0)), uverbs.ErrInvalid)
			},
			"PD.RegisterDMABufAt": func(_ *Scene, p pd) error {
				return Tolerate(discard(p.RegisterDMABufAt(nil, 0, 1, 0, 0)), uverbs.ErrInvalid)
			},
			"PD.RegisterAddress": func(_ *Scene, p pd) error {
				return Tolerate(discard(p.RegisterAddress(0, 1, 0)), uverbs.ErrInvalid)
			},
			"PD.RegisterDeviceMemory": func(s *Scene, p pd) error {
				memory, err := s.Device.AllocMemory(64)
				if err != nil {
					return err
				}
				return cmp.Or(discard(p.RegisterDeviceMemory(memory, 0, 64, 0)), memory.Close())
			},
		},
	}
}

func xrcSubject() racer {
	type domain = *uverbs.XRCDomain
	return Subject[domain]{
		Name: "XRCDomain", Needs: uverbs.FeatureXRC,
		Make: func(s *Scene) (domain, io.Closer) { return itself(s.Device.OpenXRCDomain(nil))(s) },
		Calls: map[string]Call[domain]{
			"XRCDomain.CreateQP": func(_ *Scene, x domain) error { return discard(x.CreateQP(uverbs.QPConfig{})) },
			"XRCDomain.OpenQP": func(_ *Scene, x domain) error {
				qp, err := x.CreateQP(uverbs.QPConfig{})
				if err != nil {
					return err
				}
				return cmp.Or(discard(x.OpenQP(qp.Number())), qp.Close())
			},
			"PD.CreateSRQ": func(s *Scene, x domain) error {
				return discard(s.PD.CreateSRQ(uverbs.SRQConfig{Domain: x, CQ: s.CQ}))
			},
		},
	}
}
