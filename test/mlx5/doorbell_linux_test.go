//go:build integration

package mlx5

import (
	"bytes"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/internal/sys/kernel"
	"github.com/goverbs/goverbs/test/internal/guest"
	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

func TestTheCardIsTheOneAskedFor(t *testing.T) {
	nodes, err := kernel.Host().Nodes()
	require.NoError(t, err)
	require.Len(t, nodes, 1)
	k, err := kernel.Open(nodes[0])
	require.NoError(t, err)
	defer k.Close()
	request := abi.Mlx5AllocUcontextReqV2{TotalNumBFRegs: 2, MaxCQEVersion: 1, LibCaps: abi.Mlx5LibCapDynUAR}
	var card abi.Mlx5AllocUcontextResp
	_, err = k.GetContext(kernel.Payload{In: kernel.Bytes(&request), Out: kernel.Bytes(&card)})
	require.NoError(t, err)
	assert.Equal(t, *blueFlame, card.BFRegSize > 0)
	assert.Equal(t, *cqeVersion, int(card.CQEVersion))
	assert.Equal(t, *inlineL2, card.EthMinInline == abi.Mlx5UserInlineModeL2)
}

// The card compares each BlueFlame copy with the ring. Requests of every size
// start at every place in it, so some copies wrap around.
func TestBlueFlame(t *testing.T) {
	const maxCopied = 256 - 36 // half a register, less a write's headers
	for name, off := range map[string]string{"default": "", "turned off": "1"} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("MLX5_SHUT_UP_BF", off)
			h, mr := open(t)
			e := loop(h, uverbs.QPConfig{SendDepth: 2, MaxInline: 300}, uverbs.ConnectOptions{})
			before := stats(t)
			var copied uint32
			for size := 1; size <= 300; size++ {
				data := rig.Pattern(uint64(size), size)
				require.NoError(t, write(e, mr.Local(), data))
				require.Equal(t, data, mr.Bytes()[:size])
				if size <= maxCopied && *blueFlame && off == "" {
					copied++
				}
			}
			b := e.Begin()
			b.WriteInline(1, mr.Remote(), uverbs.Unsignaled, []byte("one"))
			b.WriteInline(2, mr.Remote(), 0, []byte("doorbell"))
			require.NoError(t, b.Commit())
			require.NoError(t, await(e))
			after := stats(t)
			assert.Equal(t, uint32(301), after.Doorbells-before.Doorbells)
			assert.Equal(t, copied, after.BlueFlames-before.BlueFlames)
		})
	}
}

// There are three QPs to each shared register.
func TestSharedRegistersUnderContention(t *testing.T) {
	const qps, rounds, size = 40, 25, 200
	h, mr := open(t)
	ends := make([]*rig.End, qps)
	for i := range ends {
		ends[i] = loop(h, uverbs.QPConfig{SendDepth: 4, MaxInline: size}, uverbs.ConnectOptions{})
	}
	before := stats(t)
	var posters sync.WaitGroup
	for i, e := range ends {
		posters.Go(func() {
			mine := mr.Section(i*size, size)
			for round := range rounds {
				data := bytes.Repeat([]byte{byte(i), byte(round)}, size/2)
				if !assert.NoError(t, write(e, mine, data)) || !assert.Equal(t, data, mine.Bytes()) {
					return
				}
			}
		})
	}
	posters.Wait()
	if *blueFlame {
		assert.Equal(t, uint32(qps*rounds), stats(t).BlueFlames-before.BlueFlames)
	}
}

func TestQPsCostTheSameHoweverMany(t *testing.T) {
	const group = 128 // whole pages of doorbell records
	h, _ := open(t)
	cq := h.CQ(uverbs.CQConfig{Depth: 256}) // It would grow otherwise.
	create := func() (pinnedKiB, heap uint64) {
		for range group {
			_, err := h.PD.CreateQP(uverbs.QPConfig{SendCQ: cq, RecvCQ: cq, SendDepth: 4, RecvDepth: 4})
			require.NoError(t, err)
		}
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return guest.PinnedKiB(t), m.HeapAlloc
	}
	pinned, heap := create()
	census := guest.TakeCensus(t)
	morePinned, moreHeap := create()
	assert.Equal(t, uint64(4*(group+group/64)), morePinned-pinned,
		"a page of rings each, and a cache line for its record")
	assert.Less(t, (moreHeap-heap)/group, uint64(4<<10))
	assert.Empty(t, guest.TakeCensus(t).Since(census, "pinned", deviceName+" qp"),
		"no more doorbell pages or descriptors")
}
