package bench

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/goverbs/goverbs/uverbs"
)

// spareReceives is how many receives a server keeps for each request that the
// client has in flight, so that it may lag behind.
const spareReceives = 2

func (r *rig) serve(ctx context.Context) error {
	if err := r.welcome(); err != nil {
		return err
	}
	// The client is silent while it measures. TCP's keep-alive notices its death.
	if err := r.conn.SetDeadline(time.Time{}); err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	var wg sync.WaitGroup
	var recvErr error
	if r.Op == Send {
		wg.Go(func() {
			if err := r.replenish(ctx); ctx.Err() == nil {
				recvErr = err
				_ = r.conn.SetReadDeadline(time.Now()) // ends relay
			}
		})
	}
	err := r.relay()
	stop()
	wg.Wait()
	if err = cmp.Or(recvErr, err); err != nil {
		return err
	}
	return r.control.send(message{Proof: new(r.proof())})
}

func (r *rig) welcome() error {
	h, err := r.control.receiveHello()
	if err != nil {
		return err
	}
	if h.Plan.Op != r.Op {
		return fmt.Errorf("the client measures %s, and the server %s", h.Plan.Op, r.Op)
	}
	r.Plan = h.Plan
	if r.side, err = r.Open(r.conn, h.Endpoints[0].GID); err != nil {
		return err
	}
	qp := uverbs.QPConfig{SendDepth: 1, RecvDepth: 1}
	if r.Op == Send {
		qp.RecvDepth = spareReceives * r.Depth
	}
	endpoints, err := r.build(serverAccess[r.Op], qp)
	if err != nil {
		return err
	}
	if err := r.connect(h.Endpoints); err != nil {
		return err
	}
	for i := 0; r.Op == Send && i < r.QPs*qp.RecvDepth; i++ {
		if err := r.offer(uint64(i % r.QPs)); err != nil {
			return err
		}
	}
	return r.control.send(message{Welcome: &welcome{endpoints, r.mr.Remote()}})
}

func (r *rig) offer(link uint64) error {
	return r.links[link].PostRecv(link, r.mr.Section(0, r.mr.Len()))
}

// replenish replaces each receive that is used, until an error.
func (r *rig) replenish(ctx context.Context) error {
	for {
		cs, err := r.reaper.Next(ctx)
		for i := 0; i < len(cs) && err == nil; i++ {
			err = r.offer(cs[i].ID())
		}
		if err != nil {
			return err
		}
	}
}

// relay reports the client's results until it is done.
func (r *rig) relay() error {
	for {
		m, err := r.control.receive(func(m message) bool { return m.Done || m.Result != nil })
		if err != nil || m.Done {
			return err
		}
		if err := r.report(*m.Result); err != nil {
			return err
		}
	}
}
