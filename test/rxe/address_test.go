//go:build integration && linux

package rxe

import (
	"errors"
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

func TestRawAddress(t *testing.T) {
	a, b := hosts(t)
	x, y := rig.Pair(a, b, uverbs.QPConfig{})
	memory := rig.Must(unix.Mmap(-1, 0, 8192, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE))(t)
	address := reflect.ValueOf(memory).Pointer()
	mr := rig.Must(y.PD.RegisterAddress(address+100, 5000, uverbs.AccessRemoteWrite))(t)
	assert.Nil(t, mr.Bytes())
	x.Do(func(b uverbs.Batch) { b.WriteInline(1, mr.Remote().Section(4990, 3), 0, []byte("raw")) })
	assert.Equal(t, "raw", string(memory[5090:5093]))
	require.NoError(t, errors.Join(mr.Close(), unix.Munmap(memory)))
	rig.Refused(t, rig.Err(y.PD.RegisterAddress(4096, 1, 0)), uverbs.ErrInvalid, "not all mapped")
}
