package uverbs

import "sync"

// numbers keeps a new QP or SRQ from being attached to its CQs while those may still know a destroyed one of the same
// number. The kernel gives a number out again as soon as it is free.
type numbers struct {
	mu      sync.Mutex
	leaving map[queueNumber]chan struct{}
}

type queueNumber struct {
	rank   rank // QPs and SRQs count apart.
	number uint32
}

// leave comes before the kernel is asked to destroy the owner of a number, and done once its CQs have forgotten it.
func (n *numbers) leave(number queueNumber) (done func()) {
	gone := make(chan struct{})
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.leaving == nil {
		n.leaving = map[queueNumber]chan struct{}{}
	}
	n.leaving[number] = gone
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.leaving, number)
		close(gone)
	}
}

// await returns once no earlier owner of a number is known.
func (n *numbers) await(number queueNumber) {
	n.mu.Lock()
	gone := n.leaving[number]
	n.mu.Unlock()
	if gone != nil {
		<-gone
	}
}
