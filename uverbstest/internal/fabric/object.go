package fabric

import (
	"cmp"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"syscall"
)

type objectKind uint8

const (
	kindPD objectKind = iota
	kindMR
	kindMW
	kindCQ
	kindQP
	kindSRQ
	kindAH
	kindXRCD
	kindMemory
	objectKinds
)

var kindNames = [objectKinds]string{"a PD", "an MR", "an MW", "a CQ", "a QP", "an SRQ", "an AH", "an XRC domain",
	"device memory"}

// An object is what everything that is made from an open device has in common.
type object struct {
	ctx    *session
	kind   objectKind
	serial int
	origin string
}

// admit says whether the device takes one more object of a kind.
func (c *session) admit(kind objectKind) error {
	info := &c.device.info
	limits := [objectKinds]int{
		kindPD: info.MaxPDs, kindMR: info.MaxMRs, kindMW: info.MaxMWs, kindCQ: info.MaxCQs, kindQP: info.MaxQPs,
		kindSRQ: info.MaxSRQs, kindAH: info.MaxAHs, kindXRCD: info.MaxPDs, kindMemory: info.MaxDeviceMemory,
	}
	switch {
	case c.nic.lost:
		return syscall.EIO
	case c.nic.counts[kind] >= limits[kind]:
		return syscall.ENOMEM
	}
	return nil
}

// adopt enters an object that was admitted.
func (c *session) adopt(o *object, kind objectKind) {
	c.made++
	*o = object{c, kind, c.made, c.f.origin()}
	c.objects[o] = struct{}{}
	c.nic.counts[kind]++
}

func (o *object) release() {
	delete(o.ctx.objects, o)
	o.ctx.nic.counts[o.kind]--
}

// Destroy serves the objects that have nothing else to undo.
func (o *object) Destroy() error {
	defer o.ctx.f.lock().unlock()
	o.release()
	return nil
}

// origin returns the line of the program that has called into this module, if that is to be traced.
func (f *Fabric) origin() string {
	if !f.config.TraceObjects {
		return ""
	}
	const module = "github.com/goverbs/goverbs/"
	ours := []string{"uverbs.", "uverbstest/internal/", "internal/", "rdmacm.", "rdmanet.", "mrcache."}
	var callers [32]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(2, callers[:])])
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		name := strings.TrimPrefix(frame.Function, module)
		if !slices.ContainsFunc(ours, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) {
			return fmt.Sprintf(", from %s:%d", frame.File, frame.Line)
		}
	}
	return ""
}

// OpenObjects describes each object that has not been destroyed.
func (f *Fabric) OpenObjects() []string {
	return f.describe(func(c *session) (lines []string) {
		oldestFirst := func(a, b *object) int { return cmp.Compare(a.serial, b.serial) }
		for _, o := range slices.SortedFunc(maps.Keys(c.objects), oldestFirst) {
			lines = append(lines, fmt.Sprintf("%s of %s%s", kindNames[o.kind], c.device.name, o.origin))
		}
		return lines
	})
}

// OpenDevices describes each device that is open.
func (f *Fabric) OpenDevices() []string {
	return f.describe(func(c *session) []string { return []string{"the device " + c.device.name + c.origin} })
}

// OpenIDs describes each listener and connection that is open.
func (f *Fabric) OpenIDs() (lines []string) {
	defer f.lock().unlock()
	for _, h := range f.hosts {
		for _, id := range h.ids {
			lines = append(lines, fmt.Sprintf("a listener or connection on %v%s", id.local, id.origin))
		}
	}
	return lines
}

func (f *Fabric) describe(each func(*session) []string) (lines []string) {
	defer f.lock().unlock()
	for _, h := range f.hosts {
		for _, d := range h.devices {
			for _, c := range d.sessions {
				lines = append(lines, each(c)...)
			}
		}
	}
	return lines
}
