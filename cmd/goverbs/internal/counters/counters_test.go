package counters

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestPrometheusEscapesLabels(t *testing.T) {
	text := Prometheus([]Counter{{ID: ID{"a\"b\\c\nd\té\xff", 1, "hw", "sent_pkts"}, Value: 1<<64 - 1}})
	assert.Contains(t, text, "\n# TYPE rdma_counter_total counter\n"+
		`rdma_counter_total{device="a\"b\\c\nd`+"\té\ufffd"+`",port="1",group="hw",name="sent_pkts"} 18446744073709551615`+"\n")
}

func TestSetRates(t *testing.T) {
	grown, reset, added := ID{Name: "a"}, ID{Name: "b"}, ID{Name: "c"}
	now := []Counter{{ID: grown, Value: 30}, {ID: reset, Value: 1}, {ID: added, Value: 5}}
	SetRates(now, []Counter{{ID: reset, Value: 9}, {ID: grown, Value: 10}}, 500*time.Millisecond)
	assert.Equal(t, []*float64{new(40.0), nil, nil}, []*float64{now[0].Rate, now[1].Rate, now[2].Rate})
}
