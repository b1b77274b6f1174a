package kernel

import (
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"

	"github.com/goverbs/goverbs/internal/driver"
)

func TestSysfsCounters(t *testing.T) {
	assert.Equal(t, []driver.Reading{
		{Hardware: true, Name: "submitted_cmds", Value: 3},
		{Port: 1, Name: "port_xmit_data", Value: 1<<64 - 1},
		{Port: 2, Hardware: true, Name: "np_cnp_sent", Value: 7},
	}, sysfsCounters(fstest.MapFS{
		"hw_counters/submitted_cmds":      {Data: []byte("3\n")},
		"ports/1/counters/port_xmit_data": {Data: []byte("18446744073709551615\n")},
		"ports/1/counters/symbol_error":   {Data: []byte("N/A (no PMA)\n")},
		"ports/2/hw_counters/lifespan":    {Data: []byte("10\n")},
		"ports/2/hw_counters/np_cnp_sent": {Data: []byte("7\n")},
	}))
}
