package transfer_test

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/goverbs/goverbs/transfer"
	"github.com/goverbs/goverbs/transfer/internal/wire"
	"github.com/goverbs/goverbs/uverbs"
	"github.com/goverbs/goverbs/uverbstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var histories = flag.Int("histories", 60, "how many random histories to check")

const (
	actors   = 3
	cells    = 6 // of each actor
	cellSize = 512
	steps    = 14
)

// An actor owns some cells of the segment, and one counter. It alone changes them, so a plain model says what they
// may hold. Every word of a cell holds the number of the write that put it there.
type actor struct {
	w      *world
	s      *store
	random *rand.Rand
	base   int

	writes    uint64
	possible  [cells][]uint64 // the last write that succeeded, and those since then whose outcome is unknown
	least     uint64          // what the counter holds at least
	most      uint64
	violation error
}

const actorSize = cells*cellSize + 8

func (a *actor) context() context.Context {
	return a.w.within([]time.Duration{time.Millisecond, 100 * time.Millisecond, 3 * time.Second,
		time.Minute}[a.random.IntN(4)])
}

func (a *actor) blocks(chosen []int) (blocks []transfer.Block) {
	for _, cell := range chosen {
		offset := a.base + cell*cellSize
		blocks = append(blocks, transfer.Block{Local: a.s.memory.Section(offset, cellSize), Offset: int64(offset)})
	}
	return blocks
}

func (a *actor) step() {
	chosen := a.random.Perm(cells)[:1+a.random.IntN(cells)]
	var err error
	switch a.random.IntN(5) {
	case 0, 1, 2:
		err = a.write(chosen)
	case 3:
		if err = a.s.remote.Read(a.context(), a.blocks(chosen)); err == nil {
			a.check(a.s.local, chosen)
		}
	default:
		err = a.add()
	}
	// A fault may fail an operation only by using up its time, or for an atomic by breaking its connection.
	if err != nil && !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, transfer.ErrDisconnected) {
		a.violation = cmp.Or(a.violation, err)
	}
	time.Sleep(time.Duration(a.random.IntN(1500)) * time.Millisecond)
}

func (a *actor) write(chosen []int) error {
	a.writes++
	for _, cell := range chosen {
		copy(a.s.local[a.base+cell*cellSize:],
			bytes.Repeat(binary.NativeEndian.AppendUint64(nil, a.writes), cellSize/8))
	}
	err := a.s.remote.Write(a.context(), a.blocks(chosen))
	for _, cell := range chosen {
		if err == nil {
			a.possible[cell] = []uint64{a.writes}
		} else if errors.Is(err, transfer.ErrUnknownOutcome) {
			a.possible[cell] = append(a.possible[cell], a.writes)
		}
		clear(a.s.local[a.base+cell*cellSize:][:cellSize]) // A device that still read it would now send zeros.
	}
	return err
}

func (a *actor) add() error {
	old, err := a.s.remote.FetchAdd(a.context(), int64(a.base+cells*cellSize), 1)
	if err == nil {
		a.checkCounter(old)
		a.least, a.most = old+1, old+1
	} else if errors.Is(err, transfer.ErrUnknownOutcome) {
		a.most++
	}
	return err
}

func (a *actor) checkCounter(value uint64) {
	if value < a.least || value > a.most {
		a.violation = cmp.Or(a.violation, fmt.Errorf("the counter holds %d, and not %d to %d", value, a.least, a.most))
	}
}

func (a *actor) check(memory []byte, chosen []int) {
	for _, cell := range chosen {
		for word := range slices.Chunk(memory[a.base+cell*cellSize:][:cellSize], 8) {
			if got := binary.NativeEndian.Uint64(word); !slices.Contains(a.possible[cell], got) {
				a.violation = cmp.Or(a.violation,
					fmt.Errorf("a cell holds write %d, and none of %d", got, a.possible[cell]))
			}
		}
	}
}

// strike makes one fault, and returns what ends it.
func (w *world) strike(random *rand.Rand) (heal func()) {
	f, addr := w.fabric, slices.Concat(clientAddrs, serverAddrs)[random.IntN(4)]
	from := clientAddrs[random.IntN(2)]
	switch random.IntN(13) {
	case 0:
		f.PortDown(addr)
		return func() { f.PortUp(addr) }
	case 1:
		f.LoseDevice(addr)
		return func() { f.RestoreDevice(addr) }
	case 2:
		f.Partition(w.clientHost, w.serverHost)
		return f.Heal
	case 3:
		return f.Inject(uverbstest.Fault{Drop: true, Chance: 0.4}).End
	case 4:
		return f.Inject(uverbstest.Fault{From: from, DropAcks: true}).End
	case 5:
		return f.Inject(uverbstest.Fault{From: from, Delay: time.Duration(random.IntN(5000)+1) * time.Millisecond}).End
	case 6, 7:
		return f.Inject(uverbstest.Fault{From: from, Op: uverbs.OpWrite, Hold: true}).End
	case 8:
		statuses := []uverbs.Status{uverbs.StatusRemoteAccess, uverbs.StatusRetriesExceeded, uverbs.StatusBadResponse,
			uverbs.StatusLocalProtection}
		return f.Inject(uverbstest.Fault{Nth: 1 + random.IntN(5), Status: statuses[random.IntN(len(statuses))]}).End
	case 9:
		return w.cable().stall()
	case 10:
		c := w.cable()
		defer c.cut()
		return c.stall()
	case 11:
		f.SetMTU(addr, 256)
		return func() { f.SetMTU(addr, 4096) }
	default:
		f.LoseDevice(addr)
		f.SetMemlock(w.serverHost, 0)
		f.RestoreDevice(addr)
		return func() { f.SetMemlock(w.serverHost, -1) }
	}
}

// history runs the actors under faults, and returns the first departure from the model.
func history(t *testing.T, seed uint64, tamper func(*wire.Frame)) (violation error) {
	t.Helper()
	model := []uverbstest.Model{uverbstest.ConnectX, uverbstest.EFA, uverbstest.ConnectXInfiniBand}[seed%3]
	inWorld(t, uverbstest.Config{Seed: seed, Model: model, IgnoreTargetRaces: true},
		transfer.Config{RequireRDMA: seed%4 == 0}, func(w *world) {
			w.tamper = tamper
			s, random := w.store(actors*actorSize), rand.New(rand.NewPCG(seed, 0))
			var all, faults sync.WaitGroup
			cast := make([]*actor, actors)
			for i := range cast {
				a := &actor{w: w, s: s, random: rand.New(rand.NewPCG(seed, uint64(i+1))), base: i * actorSize}
				for cell := range a.possible {
					a.possible[cell] = []uint64{0}
				}
				cast[i] = a
				all.Go(func() {
					for range steps {
						a.step()
					}
				})
			}
			for range 2 {
				random := rand.New(rand.NewPCG(seed, random.Uint64()))
				faults.Go(func() {
					for range 4 {
						heal := w.strike(random)
						time.Sleep(time.Duration(random.IntN(8000)) * time.Millisecond)
						heal()
					}
				})
			}
			all.Wait()
			faults.Wait()
			time.Sleep(time.Minute)
			if seed%5 == 0 { // What the first run of the server holds must not change either.
				w.restart()
			} else {
				require.NoError(w.t, s.peer.Settle(w.within(time.Hour)))
			}
			for _, a := range cast {
				a.check(s.theirs, a.random.Perm(cells))
				a.checkCounter(binary.NativeEndian.Uint64(s.theirs[a.base+cells*cellSize:]))
				violation = cmp.Or(violation, a.violation)
			}
			if seed%5 != 0 {
				w.roundTrip(s)
			}
		})
	return violation
}

func TestHistoriesAgreeWithAModel(t *testing.T) {
	for seed := range uint64(*histories) {
		require.NoError(t, history(t, seed+1, nil), "history %d", seed+1)
	}
}

func TestHistoriesFailWithoutFencing(t *testing.T) {
	var violation error
	// A late atomic may show first, and says nothing of writes.
	for seed := uint64(1); !strings.Contains(fmt.Sprint(violation), "a cell holds write") && seed < 500; seed++ {
		violation = history(t, seed, misdirect)
	}
	assert.ErrorContains(t, violation, "a cell holds write")
}
