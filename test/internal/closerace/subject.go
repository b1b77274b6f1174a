package closerace

import (
	"context"
	"io"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/uverbs"
)

// A Target is what the races run on.
type Target struct {
	// Host prepares a machine for one subtest, and returns the way to open its device.
	Host func(t *testing.T) (open func() (*uverbs.Device, error))

	// Rounds is how often each call races the Close of its object. A getter, a call that the device lacks and
	// the Close of the whole device each get a tenth of that, and at least one round.
	Rounds int

	// Unserved names the calls, such as "SRQ.Query", whose commands a pretended kernel does not know.
	Unserved []string
}

const fewerRounds = 10

// A Call uses an object once. Two goroutines run it at the same time. After Close, it must return an error that
// matches net.ErrClosed, or [ErrNone].
type Call[T any] func(*Scene, T) error

// A Subject is a kind of object with the calls that race its Close.
type Subject[T any] struct {
	Name  string
	Needs uverbs.Features

	// Make returns a new object, and what ends it, which is mostly the object itself.
	Make func(*Scene) (T, io.Closer)

	// Calls are named "Type.Method", and after a space may say more. Methods of T that take no argument are
	// added by reflection, unless they are named here.
	Calls map[string]Call[T]

	// Partial leaves that out, for a second subject of the same type.
	Partial bool

	// Standalone marks an object that outlives its device.
	Standalone bool
}

// A racer is a Subject of any type.
type racer interface {
	race(t *testing.T, target Target) (closes int)
	kind() reflect.Type
	methods() []string
}

// Race runs all races of a subject as subtests, and returns the number of closes.
// It fails if an exported method of T has no call.
func Race[T any](t *testing.T, target Target, s Subject[T]) (closes int) {
	t.Helper()
	if !s.Partial {
		require.Empty(t, uncalled(s.kind(), s.methods()), "these methods need a Call")
	}
	return s.race(t, target)
}

// uncalled returns the exported methods of a type that are not among the called ones.
func uncalled(kind reflect.Type, called []string) (missing []string) {
	for method := range kind.Methods() {
		if name := methodName(kind, method); !slices.Contains(called, name) {
			missing = append(missing, name)
		}
	}
	return missing
}

func methodName(kind reflect.Type, method reflect.Method) string {
	if kind.Kind() == reflect.Pointer {
		kind = kind.Elem()
	}
	name, _, _ := strings.Cut(kind.Name(), "[")
	return name + "." + method.Name
}

func (Subject[T]) kind() reflect.Type { return reflect.TypeFor[T]() }

func (s Subject[T]) methods() (names []string) {
	for name := range s.allCalls() {
		method, _, _ := strings.Cut(name, " ")
		names = append(names, method)
	}
	return names
}

func (s Subject[T]) allCalls() map[string]Call[T] {
	calls, kind := map[string]Call[T]{}, s.kind()
	for method := range kind.Methods() {
		if method.Type.NumIn() == 1 && !s.Partial {
			calls[methodName(kind, method)] = reflectedCall[T](method)
		}
	}
	maps.Copy(calls, s.Calls)
	return calls
}

func reflectedCall[T any](method reflect.Method) Call[T] {
	return func(_ *Scene, object T) error {
		results := method.Func.Call([]reflect.Value{reflect.ValueOf(object)})
		if len(results) == 0 || results[len(results)-1].Type() != reflect.TypeFor[error]() {
			return ErrNone
		}
		err, _ := reflect.TypeAssert[error](results[len(results)-1])
		if method.Name == "Close" && (err == nil || isBusy(err)) {
			return ErrNone
		}
		return err
	}
}

func (s Subject[T]) race(t *testing.T, target Target) (closes int) {
	t.Helper()
	if !hasFeatures(t, target, s.Needs) {
		return 0
	}
	calls := s.allCalls()
	for _, name := range slices.Sorted(maps.Keys(calls)) {
		if slices.Contains(target.Unserved, name) {
			continue
		}
		rounds := target.Rounds
		if s.Calls[name] == nil && !strings.HasSuffix(name, ".Close") {
			rounds /= fewerRounds
		}
		t.Run(s.Name+"/"+name, func(t *testing.T) { closes += s.raceCall(t, target.Host(t), calls[name], rounds) })
	}
	return closes
}

func hasFeatures(t *testing.T, target Target, needs uverbs.Features) (has bool) {
	t.Helper()
	return needs == 0 || t.Run("features", func(t *testing.T) {
		device, err := target.Host(t)()
		require.NoError(t, err)
		has = device.Features().Has(needs)
		require.NoError(t, device.Close())
	}) && has
}

func (s Subject[T]) raceCall(t *testing.T, open func() (*uverbs.Device, error), call Call[T], rounds int) (closes int) {
	shared := newScene(t, open)
	defer shared.end()
	unsupported := s.probe(shared, call)
	if unsupported {
		rounds /= fewerRounds
	}
	play := func(scene *Scene, closesDevice bool) {
		defer scene.end()
		object, closer := s.Make(scene)
		scene.Keep(closer)
		if closesDevice {
			closer = scene.Device
		}
		r := round{func() error { return call(scene, object) }, closer, closes, unsupported}
		require.NoError(t, r.run(), "in round %d, closing %v", closes, closer)
		closes++
	}
	for range max(rounds, 1) {
		play(shared.borrow(), false)
	}
	if !s.Standalone {
		for range max(rounds/fewerRounds, 1) {
			play(newScene(t, open), true)
		}
	}
	return closes
}

func (s Subject[T]) probe(shared *Scene, call Call[T]) (unsupported bool) {
	scene := shared.borrow()
	defer scene.end()
	object, closer := s.Make(scene)
	scene.Keep(closer)
	ctx, cancel := context.WithCancel(scene.Context)
	cancel() // Nothing else would end a wait.
	scene.Context = ctx
	return probe(scene.T, func() error { return call(scene, object) })
}

// Run races the closable types of uverbs, mrcache and eventq, and returns the number of closes.
func Run(t *testing.T, target Target) (closes int) {
	t.Helper()
	for _, s := range subjects() {
		closes += s.race(t, target)
	}
	return closes
}

func subjects() []racer {
	return slices.Concat(deviceSubjects(), memorySubjects(), queueSubjects(), qpSubjects(), librarySubjects())
}
