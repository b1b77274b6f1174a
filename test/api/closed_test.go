package api

import (
	"fmt"
	"net"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/goverbs/goverbs/eventq"
	"github.com/goverbs/goverbs/internal/closederr"
	"github.com/goverbs/goverbs/mrcache"
	"github.com/goverbs/goverbs/uverbs"
)

func TestErrClosedValuesMatchOneAnother(t *testing.T) {
	texts := map[error]string{
		uverbs.ErrClosed:     "closed",
		eventq.ErrClosed:     "eventq: closed",
		mrcache.ErrClosed:    "already closed",
		closederr.ErrNetwork: net.ErrClosed.Error(), // rdmacm's
	}
	for err, text := range texts {
		assert.EqualError(t, err, text)
		wrapped := fmt.Errorf("wrapped: %w", err)
		for other := range texts {
			assert.ErrorIs(t, wrapped, other)
		}
		assert.ErrorIs(t, wrapped, net.ErrClosed)
		assert.ErrorIs(t, wrapped, os.ErrClosed)
		assert.NotErrorIs(t, wrapped, uverbs.ErrInvalid)
		assert.NotErrorIs(t, uverbs.ErrBusy, err)
	}
}
