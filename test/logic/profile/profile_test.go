package profile

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
	"github.com/goverbs/goverbs/uverbstest"
)

func leak(t *testing.T, pd *uverbs.PD) *uverbs.MR {
	t.Helper()
	return rig.Must(pd.CreateMR(uverbs.MRConfig{Size: 1 << 20, Placement: uverbs.OffHeap}))(t)
}

func TestALeakedMRHasItsCallSite(t *testing.T) {
	profile := uverbs.EnableProfile()
	dev, _ := uverbstest.Pair(t)
	pd := rig.Must(dev.AllocPD())(t)
	require.NoError(t, rig.Must(pd.Alloc(1, 0))(t).Close())
	mr := leak(t, pd)

	var dump, samples strings.Builder
	require.NoError(t, dev.Dump(&dump))
	assert.Regexp(t, `2 objects, 1048576 bytes pinned(?s:.*)MR 0x\w+ \(1048576 bytes\).*\n.*\n\tmade by .*profile.leak .*profile_test.go:\d+\n`, dump.String())
	require.NoError(t, profile.WriteTo(&samples, 1))
	assert.Contains(t, samples.String(), "profile.leak")
	assert.Same(t, mr, dev.Inventory().Objects[1].Object)

	require.NoError(t, dev.Close())
	assert.Zero(t, profile.Count())
	assert.Zero(t, dev.Inventory())
}
