package wqe

import (
	"slices"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/internal/driver"
)

// memory is aligned, and holds leftovers.
func memory(blocks int) []byte {
	b := unsafe.Slice((*byte)(unsafe.Pointer(&make([]Block, blocks)[0])), blocks*BlockSize)
	for i := range b {
		b[i] = 0xee
	}
	return b
}

func newSendLane(depth int) *SendLane {
	l := &SendLane{Ring: RingOf(memory(4))}
	l.Ledger.Init(depth)
	l.Prepare(0xabcdef)
	return l
}

func TestTheLaneWritesWhatSetControlDoes(t *testing.T) {
	for op, segments := range map[driver.Op]uint32{driver.OpSend: 2, driver.OpWrite: 3, driver.OpRead: 3} {
		for flags := range laneFlags + 1 {
			for _, position := range []uint32{0, 0x1234, 0xffff, 0x10001} {
				var want Segment
				want.SetControl(position, op, flags, 0xabcdef, segments)
				require.Equal(t, want, newSendLane(1).Start(position, op, flags)[0])
			}
		}
	}
}

func TestInlineDataStaysInItsBlock(t *testing.T) {
	data := []byte("0123456789abcdefghijklmnopqrstuvwxyzABCDEFGH")
	for op, header := range map[driver.Op]int{driver.OpSend: SegmentSize + 4, driver.OpWrite: 2*SegmentSize + 4} {
		require.Equal(t, BlockSize-header, InlineRoom(op))
		for size := 1; size <= InlineRoom(op); size++ {
			l := newSendLane(1)
			block := l.Start(3, op, 0)
			block.Widen(size)
			room := block.Body(op, driver.Target{}).Inline(size)
			want := slices.Clone(l.Ring.Bytes())
			if room.FillShort(data[:size]) {
				copy(want[3*BlockSize+header:], data[:size])
			}
			require.Equal(t, want, l.Ring.Bytes(), "%d bytes", size)
			require.EqualValues(t, (header+size+SegmentSize-1)/SegmentSize, block[0].Segments())
		}
	}
}

func TestTheLaneLeavesTheLastSlot(t *testing.T) {
	l := newSendLane(3)
	require.False(t, l.Takes(0), "before Open")
	l.Open()
	assert.False(t, l.Takes(driver.Checksum))
	for l.Takes(driver.Unsignaled) {
		l.Add(1, driver.OpSend, driver.Unsignaled, 1)
	}
	require.Equal(t, uint64(1), l.Ledger.Room())
	l.Add(2, driver.OpSend, 0, 1)
	l.Open()
	require.False(t, l.Takes(0), "when full")

	l.Ledger.Publish()
	l.Ledger.Retire(2)
	l.Open()
	require.True(t, l.Takes(0))
	l.Close()
	assert.False(t, l.Takes(0))
}

func TestZeroLanesTakeNothing(t *testing.T) {
	assert.False(t, new(SendLane).Takes(0))
	assert.False(t, new(SendLane).Single())
	_, room := new(RecvLane).Next()
	assert.Zero(t, room)
}

func TestWriteWraps(t *testing.T) {
	r := RingOf(memory(1))
	r.Write(3*BlockSize-2, []byte("wrap"))
	assert.Equal(t, "wrap", string(r.Bytes()[BlockSize-2:])+string(r.Bytes()[:2]))
}
