package ucma

import (
	"context"
	"runtime"
	"sync"
)

// A call is work for the thread.
type call struct {
	do      func(*channel) error
	result  chan error
	started bool // guarded by thread, as is dropped
	dropped bool
}

// thread holds the work that waits.
var thread struct {
	sync.Mutex
	wake  chan struct{} // nil while no thread runs
	calls []*call       // that somebody waits for
	later []*call       // that nobody waits for any more
}

// onThread runs f on the thread, unless ctx ends before its turn has come.
func onThread(ctx context.Context, f func(*channel) error) error {
	_, err := submit(ctx, f)
	return err
}

// finishOnThread is onThread for work that must be done. If ctx ends first it returns nil, and f runs later. Such
// work takes turns with the rest, so that a heap of it holds nobody up.
func finishOnThread(ctx context.Context, f func(*channel) error) error {
	if started, err := submit(ctx, f); started {
		return err
	}
	enqueue(&thread.later, f)
	return nil
}

func submit(ctx context.Context, f func(*channel) error) (started bool, err error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	c := enqueue(&thread.calls, f)
	select {
	case err := <-c.result:
		return true, err
	case <-ctx.Done():
	}
	thread.Lock()
	started, c.dropped = c.started, true
	thread.Unlock()
	if started {
		return true, <-c.result
	}
	return false, ctx.Err()
}

// enqueue starts a thread if need be.
func enqueue(queue *[]*call, f func(*channel) error) *call {
	c := &call{do: f, result: make(chan error, 1)}
	thread.Lock()
	defer thread.Unlock()
	*queue = append(*queue, c)
	if thread.wake == nil {
		thread.wake = make(chan struct{}, 1)
		go serve(thread.wake)
	}
	select {
	case thread.wake <- struct{}{}:
	default:
	}
	return c
}

// dequeue returns the oldest call that is still wanted, or nil.
func dequeue(queue *[]*call) *call {
	thread.Lock()
	defer thread.Unlock()
	for len(*queue) > 0 {
		c := (*queue)[0]
		(*queue)[0], *queue = nil, (*queue)[1:]
		if !c.dropped {
			c.started = true
			return c
		}
	}
	return nil
}

// serve is the thread. It ends when there is neither an ID nor a call.
func serve(wake <-chan struct{}) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	c := &channel{ready: make(chan struct{}, 1), ids: map[uint64]*ID{}}
	for {
		late, awaited := c.run(dequeue(&thread.later)), c.run(dequeue(&thread.calls))
		switch {
		case late || awaited:
			select {
			case <-c.ready:
				c.pump()
			default:
			}
		case len(c.ids) == 0 && mayEnd():
			c.retire() // An event may have ended the last ID.
			c.closeRetired()
			return
		default:
			select {
			case <-wake:
			case <-c.ready:
				c.pump()
			}
		}
	}
}

// run reports whether there was a call. The file is closed before the call that closes the last ID returns.
func (c *channel) run(next *call) bool {
	if next == nil {
		return false
	}
	err := next.do(c)
	if len(c.ids) == 0 {
		c.retire()
		c.closeRetired()
	}
	next.result <- err
	return true
}

func mayEnd() bool {
	thread.Lock()
	defer thread.Unlock()
	idle := len(thread.calls)+len(thread.later) == 0
	if idle {
		thread.wake = nil
	}
	return idle
}
