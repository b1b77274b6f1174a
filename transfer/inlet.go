package transfer

import (
	"slices"

	"github.com/goverbs/goverbs/transfer/internal/wire"
	"github.com/goverbs/goverbs/uverbs"
)

// An inlet is a way by which a peer's writes come in: the target's end of a lane, or a connection. A fence closes it.
type inlet struct {
	engine  *Engine
	id      wire.ID
	shut    func() // starts closing, which ends with closed
	closing bool
	waiters []func()
}

func (e *Engine) newInlet(id wire.ID, shut func()) *inlet {
	i := &inlet{engine: e, id: id, shut: shut}
	e.inlets[id] = i
	return i
}

// close calls then, unless that is nil, once nothing can come in any more.
func (i *inlet) close(then func()) {
	if then != nil {
		i.waiters = append(i.waiters, then)
	}
	if !i.closing {
		i.closing = true
		i.shut()
	}
}

func (i *inlet) closed() {
	delete(i.engine.inlets, i.id)
	for _, then := range i.waiters {
		then()
	}
	i.waiters = nil
}

func (s *session) serveFence(payload []byte, reply replier) error {
	fence, _, err := wire.Unpack[wire.Fence](payload)
	switch i := s.peer.engine.inlets[fence.ID]; {
	case err != nil:
	case i == nil:
		reply(wire.OK, nil)
	default:
		i.close(func() { reply(wire.OK, nil) })
	}
	return err
}

func (s *session) serveLane(payload []byte, reply replier) error {
	e := s.peer.engine
	request, endpoint, err := wire.Unpack[wire.Lane](payload)
	index := slices.IndexFunc(e.rails, func(r *rail) bool { return r != nil && r.ID == request.Rail })
	switch {
	case err != nil:
		return err
	case e.inlets[request.ID] != nil:
		return wire.Violation("a lane has the ID of another")
	case index < 0:
		reply(wire.Failed, []byte("it has lost that device"))
		return nil
	case len(s.lanes) == wire.MaxLanes:
		reply(wire.Failed, []byte("too many lanes are open"))
		return nil
	}
	r, made := e.rails[index], make(chan *queuePair, 1)
	var i *inlet
	i = e.newInlet(request.ID, func() {
		e.work.Go(func() {
			(<-made).close()
			e.mu.Lock()
			defer e.mu.Unlock()
			delete(s.lanes, i)
			i.closed()
		})
	})
	s.lanes[i] = struct{}{}
	e.work.Go(func() {
		q, err := r.newQP(1, uverbs.AccessRemoteRead|uverbs.AccessRemoteWrite)
		var own []byte
		switch {
		case err != nil:
		case r.Fabric == wire.IWARP:
			own, err = q.listen(e, request.ID)
		default:
			own, err = q.marshal(), q.connect(endpoint, e.config.LinkTimeout)
		}
		e.mu.Lock()
		defer e.mu.Unlock()
		if made <- q; err != nil {
			i.close(nil)
			reply(wire.Failed, []byte(err.Error()))
			return
		}
		reply(wire.OK, wire.Pack(keyOf(r, r.zeros), own))
	})
	return nil
}
