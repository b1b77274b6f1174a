// Package counters turns the counters of RDMA devices into rates and into Prometheus's text format.
package counters

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/goverbs/goverbs/uverbs"
)

// ID names a counter.
type ID struct {
	Device string              `json:"device"`
	Port   int                 `json:"port"` // zero for a counter of the whole device
	Group  uverbs.CounterGroup `json:"group"`
	Name   string              `json:"name"`
}

// A Counter is one reading.
type Counter struct {
	ID
	Value uint64   `json:"value"`
	Rate  *float64 `json:"perSecond,omitempty"` // set by [SetRates]
}

// Read returns the counters of one device, or of all if device is empty.
func Read(device string) ([]Counter, error) {
	if devices, err := uverbs.Devices(); err == nil && len(devices) == 0 {
		return nil, errors.New("no RDMA device; run 'goverbs doctor'")
	}
	read, err := uverbs.Counters(device)
	all := make([]Counter, len(read))
	for i, c := range read {
		all[i] = Counter{ID: ID{c.Device, c.Port, c.Group, c.Name}, Value: c.Value}
	}
	return all, err
}

// A label's value is UTF-8, and has exactly these escapes.
var labelEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// Prometheus returns the counters in Prometheus's text format, as one family.
func Prometheus(list []Counter) string {
	label := func(value string) string { return labelEscapes.Replace(strings.ToValidUTF8(value, "\ufffd")) }
	var text strings.Builder
	text.WriteString("# HELP rdma_counter_total A counter of an RDMA device, under the kernel's name and in its unit.\n")
	text.WriteString("# TYPE rdma_counter_total counter\n")
	for _, c := range list {
		fmt.Fprintf(&text, `rdma_counter_total{device="%s",port="%d",group="%s",name="%s"} %d`+"\n",
			label(c.Device), c.Port, c.Group, label(c.Name), c.Value)
	}
	return text.String()
}

// SetRates gives each counter of now its rate since before. One that is new, or
// has been reset, gets none.
func SetRates(now, before []Counter, elapsed time.Duration) {
	previous := make(map[ID]uint64, len(before))
	for _, c := range before {
		previous[c.ID] = c.Value
	}
	for i, c := range now {
		if old, ok := previous[c.ID]; ok && old <= c.Value {
			now[i].Rate = new(float64(c.Value-old) / elapsed.Seconds())
		}
	}
}
