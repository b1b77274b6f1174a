package mmio_test

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/internal/allocs"
	"github.com/goverbs/goverbs/mmio"
)

const (
	word32 = 0x81828384
	word64 = 0x9192939495969798
)

// blocks returns n blocks in which no two words are alike, and none is zero.
func blocks(n int) []mmio.Block {
	bs := make([]mmio.Block, n)
	for i := range bs {
		for j := range bs[i] {
			bs[i][j] = word64 * uint64(i*len(bs[i])+j+1)
		}
	}
	return bs
}

func TestWordsTouchNoNeighbour(t *testing.T) {
	var regs, records [3]uint32
	var wide [3]uint64
	mmio.Write32(&regs[1], word32)
	mmio.Publish(&records[1], word32)
	mmio.Write64(&wide[1], word64)
	mmio.ToDevice()
	mmio.FlushWrites()
	mmio.FromDevice()
	assert.Equal(t, [3]uint32{1: word32}, regs)
	assert.Equal(t, [3]uint32{1: word32}, records)
	assert.Equal(t, [3]uint64{1: word64}, wide)
	assert.Equal(t, uint32(word32), mmio.Read32(&regs[1]))
	assert.Equal(t, uint64(word64), mmio.Read64(&wide[1]))
}

func TestRing(t *testing.T) {
	var records [3]uint32
	var regs [3]uint64
	mmio.Ring(&records[1], word32, &regs[1], word64)
	assert.Equal(t, [3]uint32{1: word32}, records)
	assert.Equal(t, [3]uint64{1: word64}, regs)
}

func TestRingBlock(t *testing.T) {
	var records [3]uint32
	var regs [3]mmio.Block
	src := blocks(2)
	mmio.RingBlock(&records[1], word32, &regs[1], &src[0])
	assert.Equal(t, [3]uint32{1: word32}, records)
	assert.Equal(t, [3]mmio.Block{1: src[0]}, regs)
}

// eachSpan calls f for every start in small rings, with lengths of up to two laps and more.
func eachSpan(f func(size, first, n int)) {
	for size := 1; size <= 5; size++ {
		for first := range size {
			for n := range 2*size + 2 {
				f(size, first, n)
			}
		}
	}
}

func TestRingCopy(t *testing.T) {
	eachSpan(func(size, first, n int) {
		ring := blocks(size + 2)[1 : size+1]
		got, want := make([]mmio.Block, n+2), make([]mmio.Block, n+2)
		for i := range n {
			want[1+i] = ring[(first+i)%size]
		}
		var records [3]uint32
		mmio.RingCopy(&records[1], word32, &got[1], ring, first, n)
		require.Equal(t, want, got, "%d blocks from %d of %d", n, first, size)
		require.Equal(t, [3]uint32{1: word32}, records)
	})
}

func TestPush(t *testing.T) {
	eachSpan(func(size, first, n int) {
		src := blocks(n)
		got, want := make([]mmio.Block, size+2), make([]mmio.Block, size+2)
		for i, b := range src {
			want[1+(first+i)%size] = b
		}
		var regs [3]uint32
		mmio.Push(got[1:size+1], first, src, &regs[1], word32)
		require.Equal(t, want, got, "%d blocks to %d of %d", n, first, size)
		require.Equal(t, [3]uint32{1: word32}, regs)
	})
}

func TestPushBlock(t *testing.T) {
	var ring [3]mmio.Block
	var regs [3]uint32
	src := blocks(1)
	mmio.PushBlock(&ring[1], &src[0], &regs[1], word32)
	require.Equal(t, [3]mmio.Block{1: src[0]}, ring)
	require.Equal(t, [3]uint32{1: word32}, regs)
}

func TestBadSpansCopyNothing(t *testing.T) {
	var (
		word uint32
		reg  mmio.Block
	)
	ring := blocks(2)
	for _, first := range []int{-1, len(ring)} {
		assert.Panics(t, func() { mmio.RingCopy(&word, 1, &reg, ring, first, 1) })
		assert.Panics(t, func() { mmio.Push(ring, first, make([]mmio.Block, 1), &word, 1) })
	}
	assert.Zero(t, word)
	mmio.RingCopy(&word, 1, &reg, ring, 0, -1)
	assert.Zero(t, reg)
	assert.Equal(t, blocks(2), ring)
}

func TestCopy(t *testing.T) {
	src := []uint32{word32, 2, 3}
	for room := range 5 {
		for n := range len(src) + 1 {
			var got, want [6]uint32
			require.Equal(t, copy(want[1:1+room], src[:n]), mmio.Copy(got[1:1+room], src[:n]))
			require.Equal(t, want, got)
		}
	}
}

// The compiler must not hoist an inlined Read32 out of a polling loop.
func TestPollingSeesAnotherWriter(t *testing.T) {
	var flag, payload uint32
	go func() {
		mmio.Write32(&payload, word32)
		mmio.Write32(&flag, 1)
	}()
	for mmio.Read32(&flag) == 0 {
		runtime.Gosched()
	}
	assert.Equal(t, uint32(word32), mmio.Read32(&payload))
}

func TestArgumentsStayOnTheStack(t *testing.T) {
	assert.Zero(t, allocs.Count(10, func() {
		var (
			words     [2]uint32
			wide      uint64
			ring, src [2]mmio.Block
		)
		mmio.Write32(&words[0], mmio.Read32(&words[1]))
		mmio.Write64(&wide, mmio.Read64(&wide))
		mmio.Publish(&words[0], 1)
		mmio.Ring(&words[0], 1, &wide, 1)
		mmio.RingCopy(&words[0], 1, &src[0], ring[:], 1, len(src))
		mmio.Push(ring[:], 1, src[:], &words[0], 1)
		mmio.Copy(words[:1], words[1:])
	}))
}

// BenchmarkDoorbell writes a descriptor and rings for it, all in ordinary memory.
func BenchmarkDoorbell(b *testing.B) {
	const slots = 64
	ring, reg, word := blocks(slots), blocks(slots), new(uint32)
	b.Run("Ring", func(b *testing.B) {
		for i := range b.N {
			ring[i%slots][0] = uint64(i)
			mmio.Ring(word, uint32(i), &reg[0][0], ring[i%slots][0])
		}
	})
	b.Run("RingCopy", func(b *testing.B) {
		for i := range b.N {
			ring[i%slots][0] = uint64(i)
			mmio.RingCopy(word, uint32(i), &reg[0], ring, i%slots, 1)
		}
	})
	b.Run("Push", func(b *testing.B) {
		for i := range b.N {
			ring[0][0] = uint64(i)
			mmio.Push(reg, i%slots, ring[:1], word, uint32(i))
		}
	})
}
