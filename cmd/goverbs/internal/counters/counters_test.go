package counters

import (
	"os"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRead(t *testing.T) {
	sysfs := fstest.MapFS{
		"efa_0/hw_counters/submitted_cmds":       {Data: []byte("3\n")},
		"mlx5_0/ports/1/counters/port_xmit_data": {Data: []byte("18446744073709551615\n")},
		"mlx5_0/ports/1/counters/symbol_error":   {Data: []byte("N/A (no PMA)\n")},
		"mlx5_0/ports/2/hw_counters/lifespan":    {Data: []byte("10\n")},
		"mlx5_0/ports/2/hw_counters/np_cnp_sent": {Data: []byte("7\n")},
	}
	want := []Counter{
		{ID: ID{"efa_0", 0, Hardware, "submitted_cmds"}, Value: 3},
		{ID: ID{"mlx5_0", 1, Port, "port_xmit_data"}, Value: 1<<64 - 1},
		{ID: ID{"mlx5_0", 2, Hardware, "np_cnp_sent"}, Value: 7},
	}
	got, err := Read(sysfs, "")
	require.NoError(t, err)
	assert.Equal(t, want, got)
	got, err = Read(sysfs, "mlx5_0")
	require.NoError(t, err)
	assert.Equal(t, want[1:], got)

	_, err = Read(sysfs, "rxe0")
	require.ErrorContains(t, err, "there is efa_0, mlx5_0")
	_, err = Read(fstest.MapFS{}, "")
	require.ErrorContains(t, err, "no RDMA device")
	_, err = Read(os.DirFS(t.TempDir()+"/none"), "")
	require.ErrorContains(t, err, "mount sysfs")
}

func TestSetRates(t *testing.T) {
	grown, reset, added := ID{Name: "a"}, ID{Name: "b"}, ID{Name: "c"}
	now := []Counter{{ID: grown, Value: 30}, {ID: reset, Value: 1}, {ID: added, Value: 5}}
	SetRates(now, []Counter{{ID: reset, Value: 9}, {ID: grown, Value: 10}}, 500*time.Millisecond)
	assert.Equal(t, []*float64{new(40.0), nil, nil}, []*float64{now[0].Rate, now[1].Rate, now[2].Rate})
}
