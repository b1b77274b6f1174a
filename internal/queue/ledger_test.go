package queue

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/internal/driver"
)

func TestLedgerAgainstASlice(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for depth := 1; depth <= 9; depth++ {
		var l Ledger
		l.Init(depth)
		var model []Entry // the first published of them are outstanding
		published := 0
		for id := range uint64(3000) {
			switch random.IntN(6) {
			case 0:
				l.Publish()
				published = len(model)
			case 1:
				l.Rollback()
				model = model[:published]
			case 2:
				skip := random.IntN(depth + 1)
				e, ok := l.Retire(l.Oldest() + uint64(skip))
				require.Equal(t, skip < published, ok)
				if ok {
					require.Equal(t, model[skip], e)
					model, published = model[skip+1:], published-skip-1
				}
			default:
				e := Entry{ID: id, Flags: driver.Flags(random.IntN(2))}
				err := l.Admit(e.Flags)
				require.Equal(t, wantAdmit(model, depth, e), err)
				if err == nil {
					l.Add(e)
					model = append(model, e)
				}
			}
			require.Equal(t, published, l.Outstanding())
			require.EqualValues(t, depth-len(model), l.Room())
		}
	}
}

func wantAdmit(model []Entry, depth int, e Entry) error {
	signalled := func(e Entry) bool { return e.Flags&driver.Unsignaled == 0 }
	switch {
	case len(model) == depth:
		return driver.ErrQueueFull
	case len(model) == depth-1 && !signalled(e) && !slices.ContainsFunc(model, signalled):
		return driver.ErrNoSignal
	}
	return nil
}
