package conformance

import (
	"math/rand/v2"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

// Reads and writes of mixed sizes and flags complete in order, and a completion frees the buffers of all requests
// before it. The last batch is drained while it runs.
func randomOrder(e *env) {
	const depth, rounds, slot = 12, 25, 20 << 10
	e.Logf("seed %d", e.target.Seed)
	random := rand.New(rand.NewPCG(e.target.Seed, depth))
	x, y := e.pair(uverbs.QPConfig{SendDepth: depth})
	here, there := x.Sink(depth*slot), y.Alloc(depth*slot, remoteAccess)
	var sizes [depth]int
	var reads [depth]bool
	post := func() (signalled []uint64) {
		x.Post(func(b uverbs.Batch) {
			for i := range depth {
				sizes[i], reads[i] = 1+random.IntN([]int{50, slot}[random.IntN(2)]), random.IntN(2) == 0
				local, remote, flags := here.Section(i*slot, sizes[i]), there.Section(i*slot, sizes[i]), uverbs.Unsignaled
				if i == depth-1 || random.IntN(3) == 0 {
					flags, signalled = 0, append(signalled, uint64(i))
				}
				if random.IntN(5) == 0 {
					flags |= uverbs.Fence
				}
				if data := rig.Pattern(random.Uint64(), sizes[i]); reads[i] {
					copy(remote.Bytes(), data)
					b.Read(uint64(i), remote.Remote(), flags, local)
				} else {
					copy(local.Bytes(), data)
					b.Write(uint64(i), remote.Remote(), flags, local)
				}
			}
		})
		return signalled
	}
	for range rounds {
		signalled := post()
		require.Equal(e, signalled, rig.IDs(rig.Succeeded(e, x.SendCQ, len(signalled))))
		atCompletion := string(here.Bytes())
		here.Clear()
		x.Ping()
		for i, size := range sizes {
			rig.Same(e, there.Bytes()[i*slot:][:size], []byte(atCompletion[i*slot:][:size]))
		}
	}

	signalled, cs := post(), rig.Must(x.QP.Drain(rig.Context(e)))(e)
	require.IsIncreasing(e, rig.IDs(cs))
	require.Subset(e, rig.IDs(cs), signalled)
	for i := 1; i < len(cs); i++ {
		require.False(e, cs[i-1].Err() != nil && cs[i].Err() == nil, "a success follows a failure: %v", cs)
	}
}
