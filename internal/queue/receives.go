package queue

import "github.com/goverbs/goverbs/internal/driver"

// A RecvRing is what a provider knows about posting receives.
type RecvRing interface {
	// Admit makes sure that so many more receives fit, or fails with [driver.ErrQueueFull].
	Admit(n int) error
	// Put writes one that was admitted. It must not keep bufs.
	Put(id uint64, bufs []driver.SGE)
	// Hand gives the device those that were put.
	Hand()
}

// Receives makes the three ways of posting of a [driver.RecvQueue] from a RecvRing.
type Receives struct {
	ring RecvRing
	one  [1]driver.SGE
}

// ReceivesOn returns the posting for a ring.
func ReceivesOn(ring RecvRing) Receives { return Receives{ring: ring} }

func (r *Receives) Post(id uint64, buf driver.SGE) error {
	r.one[0] = buf
	return r.PostList(id, r.one[:])
}

func (r *Receives) PostList(id uint64, bufs []driver.SGE) error {
	if err := r.ring.Admit(1); err != nil {
		return err
	}
	r.ring.Put(id, bufs)
	r.ring.Hand()
	return nil
}

func (r *Receives) PostMany(receives []driver.Receive) error {
	if err := r.ring.Admit(len(receives)); err != nil || len(receives) == 0 {
		return err
	}
	for _, receive := range receives {
		r.one[0] = receive.Buf
		r.ring.Put(receive.ID, r.one[:])
	}
	r.ring.Hand()
	return nil
}
