package uverbs

import (
	"fmt"
	"reflect"
	"runtime"
	"runtime/pprof"
	"strings"
	"sync"
	"sync/atomic"
)

var (
	profiling atomic.Bool
	profile   = sync.OnceValue(func() *pprof.Profile { return pprof.NewProfile("goverbs") })
)

// EnableProfile records from now on where each MR, QP and other object is made, until it is closed. That costs some
// microseconds for each. [Device.Inventory] and dumps then have the call sites, as does the profile "goverbs" that this
// returns, which net/http/pprof serves at /debug/pprof/goverbs.
func EnableProfile() *pprof.Profile {
	profiling.Store(true)
	return profile()
}

func (o *object) enterProfile() {
	if !profiling.Load() {
		return
	}
	const ownFrames, deepest = 3, 32
	callers := make([]uintptr, deepest)
	o.callers = callers[:runtime.Callers(ownFrames, callers)]
	profile().Add(o, ownFrames)
}

func (o *object) leaveProfile() {
	if o.callers != nil {
		profile().Remove(o)
	}
}

// callSites returns the calls that led to this package, innermost first, as "function file:line".
func (o *object) callSites() (sites []string) {
	ours := reflect.TypeFor[Device]().PkgPath() + "."
	frames := runtime.CallersFrames(o.callers)
	for more := len(o.callers) > 0; more; {
		var f runtime.Frame
		if f, more = frames.Next(); !strings.HasPrefix(f.Function, ours) && !strings.HasPrefix(f.Function, "runtime.") {
			sites = append(sites, fmt.Sprintf("%s %s:%d", f.Function, f.File, f.Line))
		}
	}
	return sites
}
