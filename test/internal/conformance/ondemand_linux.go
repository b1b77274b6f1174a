package conformance

import (
	"encoding/binary"
	"os"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/goverbs/goverbs/test/internal/guest"
	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

func onDemandTests() []test {
	return append([]test{
		on(uverbs.FeatureOnDemand, "OnDemand", onDemandTraffic),
		on(uverbs.FeatureOnDemand, "OnDemandFollowsMapping", onDemandRemap),
		on(uverbs.FeatureOnDemand, "OnDemandWithinPage", onDemandWithinPage),
		on(uverbs.FeatureOnDemand, "OnDemandFreshIOVA", onDemandFreshIOVA),
		on(uverbs.FeatureOnDemand, "Prefetch", onDemandPrefetch),
	}, over(everyType, on(uverbs.FeatureOnDemand, "OnDemandMessages", onDemandMessages))...)
}

// onDemand registers untouched pages, which pins none.
func onDemand(e *env, h *rig.Host, pages int) *uverbs.MR {
	e.Helper()
	pinned := guest.PinnedKiB(e)
	mr := rig.Must(h.PD.Register(mapPages(e, pages), remoteAccess|uverbs.AccessRemoteAtomic|uverbs.AccessOnDemand))(e)
	require.Equal(e, pinned, guest.PinnedKiB(e))
	return mr
}

// resident returns, for each page, 1 if it is in memory and 0 if not.
func resident(e *env, memory []byte) []byte {
	e.Helper()
	pages := make([]byte, len(memory)/os.Getpagesize())
	_, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&memory[0])), uintptr(len(memory)),
		uintptr(unsafe.Pointer(&pages[0])))
	require.Zero(e, errno)
	return pages
}

func onDemandTraffic(e *env) {
	x, y := e.pair(uverbs.QPConfig{})
	target := onDemand(e, y.Host, 3)
	exchange(e, x, target.Remote(), target.Bytes())

	from, counter := onDemand(e, x.Host, 1), onDemand(e, y.Host, 1)
	x.Do(func(b uverbs.Batch) { b.FetchAdd(3, counter.Remote(), 5, 0, from.Section(0, wordSize)) })
	x.Do(func(b uverbs.Batch) { b.CompareSwap(4, counter.Remote(), 5, 9, 0, from.Section(0, wordSize)) })
	require.Equal(e, []uint64{5, 9},
		[]uint64{binary.NativeEndian.Uint64(from.Bytes()), binary.NativeEndian.Uint64(counter.Bytes())})
}

// Messages go to the start of a page, through a QP's own receive and an SRQ's.
func onDemandMessages(e *env) {
	const size = 200
	for _, srq := range []*uverbs.SRQ{nil, rig.Must(e.b.PD.CreateSRQ(uverbs.SRQConfig{}))(e)} {
		x, y := e.link(uverbs.QPConfig{}, uverbs.QPConfig{SRQ: srq}, uverbs.ConnectOptions{})
		at := os.Getpagesize()
		passMessage(e, x, onDemand(e, x.Host, 2).Section(at, size),
			onDemand(e, y.Host, 2).Section(at-y.Room(0), y.Room(size)))
	}
}

// Where the table says that a device loses the offset, the test shows that it does.
func onDemandWithinPage(e *env) {
	x, y := e.pair(uverbs.QPConfig{})
	if e.does(onDemandLosesOffset) {
		page, from := onDemand(e, y.Host, 1), x.Filled(1, 50, 0)
		x.Do(func(b uverbs.Batch) { b.Write(1, page.Section(100, from.Len()).Remote(), 0, from.Local()) })
		rig.Same(e, from.Bytes(), page.Bytes()[:from.Len()])
		rig.Untouched(e, page.Bytes()[from.Len():])
		return
	}
	across := onDemand(e, y.Host, 2).Section(os.Getpagesize()-100, 200)
	exchange(e, x, across.Remote(), across.Bytes())
	passMessage(e, x, onDemand(e, x.Host, 2).Section(100, 200), across)
}

// A pinned registration would go on using the pages that were dropped.
func onDemandRemap(e *env) {
	x, y := e.pair(uverbs.QPConfig{})
	mr := onDemand(e, y.Host, 3)
	exchange(e, x, mr.Remote(), mr.Bytes())
	require.NoError(e, unix.Madvise(mr.Bytes(), unix.MADV_DONTNEED))
	exchange(e, x, mr.Remote(), mr.Bytes())
}

func onDemandPrefetch(e *env) {
	page, mr := os.Getpagesize(), onDemand(e, e.a, 4)
	require.NoError(e, unix.Madvise(mr.Bytes(), unix.MADV_NOHUGEPAGE))
	require.Equal(e, []byte{0, 0, 0, 0}, resident(e, mr.Bytes()))
	require.NoError(e, mr.Prefetch(page, 2*page))
	require.Equal(e, []byte{0, 1, 1, 0}, resident(e, mr.Bytes()))
	rig.Refused(e, mr.Prefetch(page, 4*page), uverbs.ErrOutOfRange)
	rig.Refused(e, e.a.Alloc(page, 0).Prefetch(0, page), uverbs.ErrInvalid, "OnDemand")
}

// A device serves on-demand memory at another address, or refuses it by name.
// The cache works on both.
func onDemandFreshIOVA(e *env) {
	const access = remoteAccess | uverbs.AccessOnDemand
	x, y := e.pair(uverbs.QPConfig{})
	pages := mapPages(e, 2)
	for _, cfg := range []uverbs.MRConfig{{FreshIOVA: true}, {IOVA: uverbs.Set[uint64](1 << 40)}} {
		cfg.Buffer, cfg.Access = pages, access
		if mr, err := y.PD.CreateMR(cfg); err == nil {
			exchange(e, x, mr.Remote(), pages)
		} else {
			rig.Refused(e, err, uverbs.ErrNotSupported, "own address")
		}
	}
	exchange(e, x, released(e, newCache(e, y.Host), pages, access), pages)
}
