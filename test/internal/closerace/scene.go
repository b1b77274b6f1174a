package closerace

import (
	"context"
	"io"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/uverbs"
)

const (
	memorySize = 4096
	queueDepth = 32
)

// A Scene is what stays open around the object of a round.
type Scene struct {
	T *testing.T

	// Context is for waits. It never ends during a race, so Close has to end them.
	Context context.Context

	// Open opens the device once more.
	Open func() (*uverbs.Device, error)

	Device *uverbs.Device
	PD     *uverbs.PD
	CQ     *uverbs.CQ
	MR     *uverbs.MR

	// Some subjects make these.
	qp     *uverbs.QP
	own    uverbs.Endpoint // of qp
	dest   uverbs.Dest     // of qp, if it takes one
	window *uverbs.MW
	mapped []byte // memory that is not Go's

	kept []io.Closer
}

func newScene(t *testing.T, open func() (*uverbs.Device, error)) *Scene {
	s := &Scene{T: t, Context: context.Background(), Open: open}
	s.Device = kept(open())(s)
	s.PD = must(s.Device.AllocPD())(s)
	s.CQ = must(s.Device.CreateCQ(uverbs.CQConfig{}))(s)
	s.MR = must(s.PD.Alloc(memorySize, s.access()))(s)
	return s
}

// borrow returns a scene for one round, with the same device.
func (s *Scene) borrow() *Scene {
	borrowed := *s
	borrowed.kept = nil
	return &borrowed
}

// Keep closes an object when the round ends, before those that were kept earlier.
func (s *Scene) Keep(object io.Closer) { s.kept = append(s.kept, object) }

func (s *Scene) end() {
	for _, object := range slices.Backward(s.kept) {
		assert.NoError(s.T, object.Close())
	}
}

func (s *Scene) has(features uverbs.Features) bool { return s.Device.Features().Has(features) }

// access returns every right that the device knows.
func (s *Scene) access() uverbs.Access {
	access := uverbs.AccessLocalWrite
	for feature, right := range map[uverbs.Features]uverbs.Access{
		uverbs.FeatureRead: uverbs.AccessRemoteRead, uverbs.FeatureWrite: uverbs.AccessRemoteWrite,
		uverbs.FeatureAtomics: uverbs.AccessRemoteAtomic, uverbs.FeatureWindows: uverbs.AccessBind,
	} {
		if s.has(feature) {
			access |= right
		}
	}
	return access
}

// reliable returns the type of QP that can do most.
func (s *Scene) reliable() uverbs.QPType {
	if s.has(uverbs.FeatureRC) {
		return uverbs.RC
	}
	return uverbs.SRD
}

// loop makes the scene's QP, which sends to itself.
func (s *Scene) loop(kind uverbs.QPType) *uverbs.QP {
	cfg := uverbs.QPConfig{Type: kind, SendCQ: s.CQ, SendDepth: queueDepth, RecvDepth: queueDepth}
	if kind == uverbs.RawPacket && s.has(uverbs.FeatureTSO) {
		cfg.MaxTSOHeader = tcpHeaderSize
	}
	s.qp = kept(s.PD.CreateQP(cfg))(s)
	if kind != uverbs.RawPacket {
		s.own = must(s.qp.Endpoint())(s)
	}
	require.NoError(s.T, s.bringUp())
	if kind == uverbs.UD || kind == uverbs.SRD {
		s.dest = uverbs.Dest{AH: kept(s.PD.CreateAH(s.own.Path()))(s), QP: s.own.QP, QKey: s.own.QKey}
	}
	return s.qp
}

func (s *Scene) bringUp() error {
	if s.qp.Config().Type == uverbs.RC {
		return s.qp.Connect(s.own, uverbs.ConnectOptions{})
	}
	return s.qp.Activate()
}

// begin opens a batch on the scene's QP.
func (s *Scene) begin() uverbs.Batch {
	b := s.qp.Begin()
	if s.dest.AH != nil {
		b.To(s.dest)
	}
	return b
}

// post commits a batch on the scene's QP.
func (s *Scene) post(build func(uverbs.Batch)) error {
	b := s.begin()
	build(b)
	return b.Commit()
}

// word returns a buffer that suits every request.
func (s *Scene) word() uverbs.Local { return s.MR.Section(0, 8) }

// frame returns a buffer that suits a raw packet and a datagram's receive.
func (s *Scene) frame() uverbs.Local { return s.MR.Section(64, 64) }

func must[T any](value T, err error) func(*Scene) T {
	return func(s *Scene) T {
		s.T.Helper()
		require.NoError(s.T, err)
		return value
	}
}

// kept is must for an object that ends with the round.
func kept[T io.Closer](object T, err error) func(*Scene) T {
	return func(s *Scene) T {
		s.Keep(must(object, err)(s))
		return object
	}
}

// itself is the result of a Make whose object is what the race closes.
func itself[T io.Closer](object T, err error) func(*Scene) (T, io.Closer) {
	return func(s *Scene) (T, io.Closer) { return must(object, err)(s), object }
}

// discard closes what a call has made.
func discard[T io.Closer](object T, err error) error {
	if err != nil {
		return err
	}
	return object.Close()
}

func errorOf[T any](_ T, err error) error { return err }

// none is the result of a call whose method returns no error.
func none[T any](T) error { return ErrNone }
