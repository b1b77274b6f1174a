package mrcache

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"sync"
	"testing"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/internal/allocs"
	"github.com/goverbs/goverbs/uverbs"
)

var page = os.Getpagesize()

// fakePD counts pinned pages as the kernel does.
type fakePD struct {
	memlock    int64 // zero for no limit
	onRegister func(*fakeMR) error

	mu     sync.Mutex
	pinned int64
}

type fakeMR struct {
	span
	pd       *fakePD
	buf      []byte
	access   uverbs.Access
	contents byte // what buf began with when it was pinned
	closeErr error
	closes   int
}

func (pd *fakePD) register(buf []byte, access uverbs.Access) (registration, error) {
	mr := &fakeMR{span: spanOf(buf), pd: pd, buf: buf, access: access, contents: buf[0]}
	if pd.onRegister != nil {
		if err := pd.onRegister(mr); err != nil {
			return registration{}, err
		}
	}
	pd.mu.Lock()
	defer pd.mu.Unlock()
	n := int64(mr.pages().len())
	if pd.memlock > 0 && pd.pinned+n > pd.memlock {
		return registration{}, fmt.Errorf("fake: %w", uverbs.ErrMemlock)
	}
	pd.pinned += n
	return registration{Closer: mr}, nil
}

func (pd *fakePD) pinnedBytes() int64 {
	pd.mu.Lock()
	defer pd.mu.Unlock()
	return pd.pinned
}

func (mr *fakeMR) Close() error {
	mr.pd.mu.Lock()
	defer mr.pd.mu.Unlock()
	mr.closes++
	mr.pd.pinned -= int64(mr.pages().len())
	return mr.closeErr
}

func mrOf(r Region) *fakeMR {
	mr, _ := r.entry.Closer.(*fakeMR)
	return mr
}

func openCache(t testing.TB, pd *fakePD, config Config) *Cache {
	t.Helper()
	c, err := newCache(config, pd.register)
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, c.Close())
		assert.Zero(t, pd.pinnedBytes())
	})
	return c
}

// use acquires and releases buf, and returns the registration that served.
func use(t *testing.T, c *Cache, buf []byte) *fakeMR {
	t.Helper()
	r, err := c.Acquire(buf, 0)
	require.NoError(t, err)
	defer r.Release()
	return mrOf(r)
}

// naiveCache is the specification: a list, least recently released first.
type naiveCache struct {
	config    Config
	cached    []*fakeMR
	users     map[*fakeMR]int
	evictions uint64
}

func (m *naiveCache) candidates(s span, access uverbs.Access) (found []*fakeMR) {
	const local = uverbs.AccessLocalWrite
	for _, mr := range m.cached {
		exact := mr.span == s && mr.access == access
		bothLocal := (mr.access|access)&^local == 0
		if exact || bothLocal && mr.start <= s.start && s.end <= mr.end && access&^mr.access == 0 {
			found = append(found, mr)
		}
	}
	return found
}

func (m *naiveCache) bytes() (n int64) {
	for _, mr := range m.cached {
		n += int64(mr.pages().len())
	}
	return n
}

func (m *naiveCache) trim() {
	for len(m.cached) > m.config.MaxEntries || m.bytes() > m.config.MaxBytes {
		i := slices.IndexFunc(m.cached, func(mr *fakeMR) bool { return m.users[mr] == 0 })
		if i < 0 {
			return
		}
		m.cached = slices.Delete(m.cached, i, i+1)
		m.evictions++
	}
}

func (m *naiveCache) release(mr *fakeMR) {
	m.users[mr]--
	if i := slices.Index(m.cached, mr); i >= 0 {
		m.cached = append(slices.Delete(m.cached, i, i+1), mr)
		m.trim()
	}
}

func TestAgainstNaiveCache(t *testing.T) {
	accesses := []uverbs.Access{0, uverbs.AccessLocalWrite, uverbs.AccessRemoteRead,
		uverbs.AccessRemoteRead | uverbs.AccessRemoteWrite}
	for seed := range uint64(8) {
		rng := rand.New(rand.NewPCG(seed, 8))
		config := Config{MaxEntries: 4 + rng.IntN(30), MaxBytes: int64((6 + rng.IntN(80)) * page)}
		c := openCache(t, new(fakePD), config)
		model := naiveCache{config: config, users: map[*fakeMR]int{}}
		arena := make([]byte, 32*page)
		var held []Region
		for range 3000 {
			from := rng.IntN(16) * (page + 100)
			buf := arena[from:][:1+rng.IntN(4)<<(3*rng.IntN(3))*page/20]
			switch op := rng.IntN(20); {
			case op == 0:
				c.Invalidate(buf)
				model.cached = slices.DeleteFunc(model.cached, func(mr *fakeMR) bool {
					return mr.overlaps(spanOf(buf))
				})
			case len(held) > rng.IntN(12):
				i := rng.IntN(len(held))
				held[i].Release()
				model.release(mrOf(held[i]))
				held = slices.Delete(held, i, i+1)
			default:
				held = append(held, model.checkAcquire(t, c, buf, accesses[rng.IntN(len(accesses))]))
			}
			model.check(t, c, len(held))
		}
		stats := c.Stats()
		assert.Greater(t, min(stats.Hits, stats.Evictions, stats.Invalidations), uint64(20), "%+v", stats)
		for _, r := range held {
			r.Release()
		}
	}
}

func (m *naiveCache) checkAcquire(t *testing.T, c *Cache, buf []byte, access uverbs.Access) Region {
	t.Helper()
	s := spanOf(buf)
	r, err := c.Acquire(buf, access)
	require.NoError(t, err)
	mr := mrOf(r)
	require.Equal(t, s, span{mr.start + uintptr(r.offset), mr.start + uintptr(r.offset+r.len)})
	_, known := m.users[mr]
	m.users[mr]++
	if want := m.candidates(s, access); len(want) > 0 {
		require.True(t, slices.Contains(want, mr), "should have hit")
		return r
	}
	require.True(t, !known && mr.span == s && mr.access == access, "should have registered just what was asked")
	if int64(s.pages().len()) <= m.config.MaxBytes {
		m.cached = append(m.cached, mr)
		m.trim()
	}
	return r
}

func (m *naiveCache) check(t *testing.T, c *Cache, held int) {
	t.Helper()
	for mr, users := range m.users {
		if users > 0 || slices.Contains(m.cached, mr) {
			require.Equal(t, 0, mr.closes)
		} else {
			require.Equal(t, 1, mr.closes)
			delete(m.users, mr)
		}
	}
	s := c.Stats()
	require.Equal(t, Stats{Entries: len(m.cached), Bytes: m.bytes(), InUse: held, Evictions: m.evictions},
		Stats{Entries: s.Entries, Bytes: s.Bytes, InUse: s.InUse, Evictions: s.Evictions})
}

func TestMemlockEvictsOnlyIdleEntries(t *testing.T) {
	c := openCache(t, &fakePD{memlock: int64(3 * page)}, Config{})
	held, err := c.Acquire(make([]byte, 16), 0)
	require.NoError(t, err)
	defer held.Release()
	older, newer := use(t, c, make([]byte, 16)), use(t, c, make([]byte, 16))
	use(t, c, make([]byte, 16))
	assert.Equal(t, []int{0, 1, 0}, []int{mrOf(held).closes, older.closes, newer.closes})

	_, err = c.Acquire(make([]byte, 3*page), 0)
	require.ErrorIs(t, err, uverbs.ErrMemlock)
	assert.Zero(t, mrOf(held).closes)
	assert.Equal(t, Stats{Entries: 1, Bytes: int64(page), InUse: 1, Misses: 5, Evictions: 3}, c.Stats())
}

func TestMemlockIsNotReportedWhileThereIsRoom(t *testing.T) {
	const workers = 4
	c := openCache(t, &fakePD{memlock: int64(workers * page)}, Config{})
	var wg sync.WaitGroup
	for range workers {
		wg.Go(func() {
			for range 5000 {
				r, err := c.Acquire(make([]byte, 16), 0)
				if !assert.NoError(t, err) {
					return
				}
				r.Release()
			}
		})
	}
	wg.Wait()
}

func TestInvalidateDuringRegistration(t *testing.T) {
	pd := new(fakePD)
	c := openCache(t, pd, Config{})
	pd.onRegister = func(mr *fakeMR) error { c.Invalidate(mr.buf); return nil }
	assert.Equal(t, 1, use(t, c, make([]byte, 8)).closes)
	assert.Equal(t, Stats{Misses: 1, Uncacheable: 1, Invalidations: 1}, c.Stats())
}

func TestCacheHoldsGoMemory(t *testing.T) {
	c := openCache(t, new(fakePD), Config{})
	buf := make([]byte, page)
	use(t, c, buf)
	alive := weak.Make(&buf[0])
	runtime.GC()
	require.NotNil(t, alive.Value())
	require.NoError(t, c.Close())
	runtime.GC()
	assert.Nil(t, alive.Value())
}

func TestSecondReleaseSparesOtherHolders(t *testing.T) {
	c, buf := openCache(t, new(fakePD), Config{}), make([]byte, 8)
	first, err := c.Acquire(buf, 0)
	require.NoError(t, err)
	first.Release()
	second, err := c.Acquire(buf, 0)
	require.NoError(t, err)
	first.Release()
	Region{}.Release()
	require.ErrorIs(t, c.Close(), ErrBusy)
	assert.Zero(t, mrOf(second).closes)

	second.Release()
	require.NoError(t, c.Close())
	_, err = c.Acquire(buf, 0)
	require.ErrorIs(t, err, ErrClosed)
}

func TestErrors(t *testing.T) {
	for _, config := range []Config{{MaxEntries: -1}, {MaxBytes: -1}, {Mappings: Manual + 1}} {
		_, err := newCache(config, nil)
		require.ErrorIs(t, err, uverbs.ErrInvalid)
	}
	for _, pd := range []*uverbs.PD{nil, {}} {
		_, err := New(pd, Config{})
		require.ErrorIs(t, err, uverbs.ErrInvalid)
		require.ErrorContains(t, err, "protection domain")
	}

	refused := errors.New("refused")
	pd := &fakePD{onRegister: func(*fakeMR) error { return refused }}
	c := openCache(t, pd, Config{})
	_, err := c.Acquire(nil, 0)
	require.ErrorIs(t, err, uverbs.ErrInvalid)
	require.ErrorContains(t, err, "empty")
	_, err = c.Acquire(make([]byte, 8), 0)
	require.ErrorIs(t, err, refused)
	assert.Equal(t, Stats{Misses: 1}, c.Stats())

	pd.onRegister = func(mr *fakeMR) error { mr.closeErr = io.ErrClosedPipe; return nil }
	c.Invalidate(use(t, c, make([]byte, 8)).buf)
	require.ErrorIs(t, c.Close(), io.ErrClosedPipe)
}

func TestHitDoesNotAllocate(t *testing.T) {
	c, buf := openCache(t, new(fakePD), Config{}), make([]byte, page)
	use(t, c, buf)
	assert.Zero(t, allocs.Count(100, func() {
		r, _ := c.Acquire(buf[8:99], 0)
		r.Release()
	}))
	assert.EqualValues(t, 1, c.Stats().Misses)
}
