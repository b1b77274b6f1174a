package conformance

import (
	"io"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

func deviceMemoryTests() []test {
	const memory = uverbs.FeatureDeviceMemory
	return []test{
		on(memory, "ReadAndWrite", deviceMemoryCopies),
		on(memory, "Traffic", deviceMemoryTraffic),
		on(memory, "Exhausted", deviceMemoryExhausted),
	}
}

func contents(e *env, m *uverbs.DeviceMemory) []byte {
	e.Helper()
	return rig.Must(io.ReadAll(io.NewSectionReader(m, 0, int64(m.Len()))))(e)
}

func deviceMemoryCopies(e *env) {
	const size = 101
	var pieces []*uverbs.DeviceMemory
	for seed := range uint64(3) { // which may share a page
		m := rig.Must(e.b.Dev.AllocMemory(size))(e)
		rig.Must(m.WriteAt(rig.Pattern(seed, size), 0))(e)
		pieces = append(pieces, m)
	}
	m, want := pieces[1], rig.Pattern(1, size)
	for offset := range 5 {
		for n := 1; n <= 5; n++ {
			data := rig.Pattern(uint64(10+offset*n), n)
			copy(want[offset*20+offset:], data)
			require.Equal(e, n, rig.Must(m.WriteAt(data, int64(offset*20+offset)))(e))
		}
	}
	rig.Refused(e, rig.Err(m.WriteAt([]byte{1, 2}, size-1)), uverbs.ErrOutOfRange)
	rig.Same(e, rig.Pattern(0, size), contents(e, pieces[0]))
	rig.Same(e, want, contents(e, m))
	rig.Same(e, rig.Pattern(2, size), contents(e, pieces[2]))
	require.NoError(e, m.Close())
	rig.Refused(e, rig.Err(m.ReadAt(want, 0)), uverbs.ErrClosed)
}

func deviceMemoryTraffic(e *env) {
	const offset, size = 64, 128
	x, y := e.pair(uverbs.QPConfig{})
	m, want := rig.Must(y.Dev.AllocMemory(4*size))(e), rig.Pattern(1, 4*size)
	rig.Must(m.WriteAt(want, 0))(e)
	mr := rig.Must(y.PD.RegisterDeviceMemory(m, offset, size, remoteAccess))(e)
	require.Nil(e, mr.Bytes())

	// The peer writes, and the memory is sent back to it.
	from, inbox := x.Filled(2, size, 0), x.Inbox(2, size)
	x.Do(func(b uverbs.Batch) { b.Write(1, mr.Remote(), 0, from.Local()) })
	y.Do(func(b uverbs.Batch) { b.Send(3, 0, mr.Local()) })
	x.Received(2)
	rig.Same(e, from.Bytes(), inbox.Bytes())
	copy(want[offset:], from.Bytes())

	// A message this small is one that a device could put in the completion.
	y.Recv(4, mr.Section(8, 8))
	x.Do(func(b uverbs.Batch) { b.SendInline(5, 0, []byte("received")) })
	y.Received(4)
	copy(want[offset+8:], "received")
	rig.Same(e, want, contents(e, m))

	rig.Refused(e, m.Close(), uverbs.ErrBusy, mr.String())
	rig.Refused(e, rig.Err(y.PD.RegisterDeviceMemory(m, offset, 4*size, 0)), uverbs.ErrOutOfRange)
	require.NoError(e, mr.Close())
	require.NoError(e, m.Close())
}

func deviceMemoryExhausted(e *env) {
	most := e.b.Dev.Attributes().MaxDeviceMemory
	rig.Refused(e, rig.Err(e.b.Dev.AllocMemory(most+1)), uverbs.ErrInvalid)
	var err error
	var held []*uverbs.DeviceMemory
	for err == nil {
		var m *uverbs.DeviceMemory
		if m, err = e.b.Dev.AllocMemory(most / 4); err == nil {
			held = append(held, m)
		}
		require.Less(e, len(held), 1000)
	}
	require.ErrorContains(e, err, "not free")
	require.NotEmpty(e, held)
	require.NoError(e, held[0].Close())
	require.NoError(e, rig.Err(e.b.Dev.AllocMemory(most/4)))
}
