package api

import (
	"errors"
	"net/netip"
	"reflect"
	"testing"
	"time"

	"github.com/goverbs/goverbs/uverbs"
)

// samples has a value of each type that fill cannot build from exported fields.
var samples = []any{
	netip.MustParseAddr("192.0.2.1"),
	netip.MustParseAddrPort("[2001:db8::1]:7"),
	netip.MustParsePrefix("192.0.2.0/24"),
	time.Unix(1e9, 0).UTC(),
	uverbs.NewRemote(1<<62+1, 64, 7),
	uverbs.Endpoint{Type: uverbs.UD, GID: netip.MustParseAddr("192.0.2.1"), QP: 7, MaxInboundReads: uverbs.Set(0)},
	uverbs.Set(0),
	uverbs.Set[uint8](0),
	uverbs.Set[uint16](0),
	uverbs.Set[uint32](0),
	uverbs.Set[uint64](1<<63 + 1),
	uverbs.Set(false),
	uverbs.Set(time.Millisecond),
	uverbs.Set(uverbs.AccessRemoteRead),
	uverbs.Set(uverbs.StateRTS),
	uverbs.Set(uverbs.Path{LID: 3, GIDIndex: uverbs.Set(0)}),
}

// fill sets v and all its exported parts to something other than zero. It skips
// fields that are tagged to stay out of JSON.
func fill(t *testing.T, v reflect.Value) {
	t.Helper()
	for _, sample := range samples {
		if reflect.TypeOf(sample) == v.Type() {
			v.Set(reflect.ValueOf(sample))
			return
		}
	}
	switch kind := v.Kind(); {
	case v.Type() == reflect.TypeFor[error]():
		v.Set(reflect.ValueOf(errors.New("the cause")))
	case v.CanInt():
		v.SetInt(3)
	case v.CanUint():
		v.SetUint(3)
	case v.CanFloat():
		v.SetFloat(0.5)
	case kind == reflect.Bool:
		v.SetBool(true)
	case kind == reflect.String:
		v.SetString("text")
	case kind == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(t, v.Index(0))
	case kind == reflect.Map:
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		fill(t, key)
		fill(t, value)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(key, value)
	case kind == reflect.Struct && fillFields(t, v):
	default:
		t.Fatalf(`%s needs a sample, or the tag json:"-" on its field`, v.Type())
	}
}

// fillFields reports whether the struct has an exported field.
func fillFields(t *testing.T, v reflect.Value) (exported bool) {
	t.Helper()
	for field, value := range v.Fields() {
		exported = exported || field.IsExported()
		if field.IsExported() && field.Tag.Get("json") != "-" {
			fill(t, value)
		}
	}
	return exported
}
