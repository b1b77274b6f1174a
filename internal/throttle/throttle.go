// Package throttle keeps bursts of slow system calls from making threads.
//
// Go starts a thread for each goroutine that waits in the kernel, and never
// ends one. The calls that make and destroy verbs objects mostly wait for each
// other there, so a thousand at once would finish no sooner.
package throttle

import "context"

const width = 4

// A Gate lets a few calls run at once, in the order of their coming. Work that must not wait behind other work has a
// gate of its own. What runs inside a gate must not enter it again, or wait for a peer.
type Gate chan struct{}

// New returns an open gate.
func New() Gate { return make(Gate, width) }

// Do calls f once few others are running, unless ctx ends first.
func (g Gate) Do(ctx context.Context, f func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case g <- struct{}{}:
		defer func() { <-g }()
		return f()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Finish is Do for work that must be done. If ctx ends before its turn has come, Finish returns nil, and f runs later.
func (g Gate) Finish(ctx context.Context, f func() error) error {
	var began bool
	err := g.Do(ctx, func() error {
		began = true
		return f()
	})
	if began {
		return err
	}
	go func() { _ = g.Do(context.WithoutCancel(ctx), f) }() // Nobody is left to hear of an error.
	return nil
}
