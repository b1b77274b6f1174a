package uverbs

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/goverbs/goverbs/internal/driver"
)

// A rank orders the kinds of object so that each comes before all that it can
// depend on.
type rank uint8

const (
	rankFlow rank = iota
	rankMW        // rxe keeps the QP that bound it
	rankQP
	rankAH
	rankSRQ
	rankCQ
	rankMR
	rankDeviceMemory
	rankXRCDomain
	rankPD
)

type lifeState uint8

const (
	live lifeState = iota
	closing
	closed
)

// A resource is the exported face of an object.
type resource interface {
	fmt.Stringer
	io.Closer

	// destroy runs with no call in flight and no dependant left.
	destroy() error
}

// A queueOwner is a resource with a data path, whose calls take a queue's lock and do not enter the object.
type queueOwner interface {
	// shutQueues ends the data path of a resource that outlives its device, because the kernel would not destroy it.
	shutQueues()
}

// An object is the lifetime of something made from a device. The kernel reuses
// handles at once, so a command must never run on a closed object: each runs
// between enter and leave. Device.mu guards the fields that change.
type object struct {
	dev    *Device
	self   resource
	rank   rank
	cookie driver.Cookie // never reused

	born    time.Time
	callers []uintptr // where it was made, if the profile was on

	state      lifeState
	calls      int
	parents    []*object
	dependants map[*object]struct{}
}

// newObject prepares an object, which adopt brings to life.
func (d *Device) newObject(self resource, r rank) object {
	return object{dev: d, self: self, rank: r, cookie: driver.Cookie(d.cookies.Add(1))}
}

// adopt roots o in its device. The caller has entered its parents.
func (o *object) adopt(parents ...*object) {
	o.born = time.Now()
	o.enterProfile()
	o.dev.mu.Lock()
	defer o.dev.mu.Unlock()
	o.dev.objects[o.cookie] = o
	o.setParents(parents)
}

func (o *object) setParents(parents []*object) {
	for _, p := range o.parents {
		delete(p.dependants, o)
	}
	o.parents = parents
	for _, p := range parents {
		if p.dependants == nil {
			p.dependants = map[*object]struct{}{}
		}
		p.dependants[o] = struct{}{}
	}
}

// enter keeps the device and the objects open until leave. It takes all or
// none, so that two callers cannot block each other.
func (d *Device) enter(objects ...*object) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, o := range objects {
		if o.dev == nil {
			return errZeroObject
		}
		if o.dev != d {
			return faultf(ErrInvalid, "an argument was not made from this Device; objects of two Devices do not mix")
		}
	}
	for d.state == live && slices.ContainsFunc(objects, func(o *object) bool { return o.state == closing }) {
		d.changed.Wait()
	}
	if d.state != live {
		return faultf(ErrClosed, "the device is closed")
	}
	for _, o := range objects {
		if o.state == closed {
			return o.closedFault()
		}
	}
	if d.lost.Load() {
		return errLost
	}
	d.calls++
	for _, o := range objects {
		o.calls++
	}
	return nil
}

func (d *Device) leave(objects ...*object) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.calls--
	for _, o := range objects {
		o.calls--
	}
	d.changed.Broadcast()
}

// using runs f while the objects are kept open.
func (d *Device) using(f func() error, objects ...*object) error {
	if err := d.enter(objects...); err != nil {
		return err
	}
	defer d.leave(objects...)
	return f()
}

// do runs a command on o and words its error.
func (o *object) do(op string, f func() error) error {
	return failure(op, o.self, o.dev.using(f, o))
}

// produce is using for an operation with a result.
func produce[T any](d *Device, op string, f func() (T, error), objects ...*object) (T, error) {
	var result T
	err := d.using(func() (err error) {
		result, err = f()
		return err
	}, objects...)
	if err != nil {
		var none T
		return none, failure(op, d, d.explainQuota(err))
	}
	return result, nil
}

var errZeroObject = faultf(ErrInvalid,
	"an argument is a zero value, where an object that was made from a Device is needed")

func (o *object) closedFault() error {
	if o.dev == nil {
		return errZeroObject
	}
	return faultf(ErrClosed, "%s is closed", o.self)
}

func (o *object) close() error {
	d := o.dev
	d.mu.Lock()
	defer d.mu.Unlock()
	for o.state == closing || d.state == closing {
		d.changed.Wait()
	}
	if o.state == closed {
		return nil
	}
	o.state = closing
	d.calls++
	defer func() {
		d.calls--
		d.changed.Broadcast()
	}()
	for o.calls > 0 {
		d.changed.Wait()
	}
	err := o.busyFault()
	if err == nil {
		err = o.destroyUnlocked()
	}
	if err != nil {
		o.state = live
		return failure("close", o.self, err)
	}
	o.forget()
	return nil
}

// destroyUnlocked lets go of Device.mu while the kernel works.
func (o *object) destroyUnlocked() error {
	o.dev.mu.Unlock()
	defer o.dev.mu.Lock()
	return o.self.destroy()
}

func (o *object) forget() {
	o.state = closed
	o.leaveProfile()
	o.setParents(nil)
	delete(o.dev.objects, o.cookie)
}

func (o *object) busyFault() error {
	const mostNamed = 8
	if len(o.dependants) == 0 {
		return nil
	}
	var names []string
	for _, dependant := range inClosingOrder(slices.Collect(maps.Keys(o.dependants))) {
		if len(names) == mostNamed {
			names = append(names, fmt.Sprintf("%d more", len(o.dependants)-mostNamed))
			break
		}
		names = append(names, dependant.self.String())
	}
	return explainf(ErrBusy, syscall.EBUSY, "it is used by %s; close them first", strings.Join(names, ", "))
}

func inClosingOrder(objects []*object) []*object {
	slices.SortFunc(objects, func(a, b *object) int {
		return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(a.cookie, b.cookie))
	})
	return objects
}

// find returns the object that an event is about, or nil if it has been closed.
func (d *Device) find(cookie driver.Cookie) resource {
	d.mu.Lock()
	defer d.mu.Unlock()
	if o := d.objects[cookie]; o != nil {
		return o.self
	}
	return nil
}

// destroyed filters the error of a destroy command. A kernel that answers EIO
// has taken the device away, and destroyed the object with it.
func destroyed(err error) error {
	if errors.Is(err, syscall.EIO) {
		return nil
	}
	return err
}
