package connectx

import (
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
)

// Options choose among the kinds of card. The zero value is the physical
// function of an InfiniBand card.
type Options struct {
	// Ethernet makes the port Ethernet, with RoCE and raw packet queues.
	Ethernet bool
	// NoBlueFlame makes the driver report that there is no write combining.
	NoBlueFlame bool
	// CQEVersion0 makes completions name their SRQ instead of a user index.
	CQEVersion0 bool
	// InlineL2 makes raw packet sends carry 18 bytes of header in the WQE, as
	// a ConnectX-4 does.
	InlineL2 bool
	// VirtualFunction gives the device the PCI id of an SR-IOV function.
	VirtualFunction bool
	// Trace, if not nil, gets a line for each command and work request.
	Trace io.Writer
}

// ParseOptions reads options in the form that verbsvm takes, such as "blueflame=off".
func ParseOptions(words []string) (Options, error) {
	var o Options
	known := map[string]func(){
		"blueflame=off": func() { o.NoBlueFlame = true },
		"cqe-version=0": func() { o.CQEVersion0 = true },
		"inline=l2":     func() { o.InlineL2 = true },
		"function=vf":   func() { o.VirtualFunction = true },
		"trace":         func() { o.Trace = os.Stderr },
	}
	for _, word := range words {
		apply, ok := known[word]
		if !ok {
			return Options{}, fmt.Errorf("unknown mlx5 option %q: choose among %s", word, strings.Join(slices.Sorted(maps.Keys(known)), ", "))
		}
		apply()
	}
	return o, nil
}

func (d *Device) trace(format string, args ...any) {
	if d.options.Trace != nil {
		_, _ = fmt.Fprintf(d.options.Trace, "connectx %10.6f %s\n", d.bus.Now().Seconds(), fmt.Sprintf(format, args...))
	}
}
