package main

import (
	"cmp"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"time"

	"github.com/goverbs/goverbs/cmd/goverbs/internal/bench"
	"github.com/goverbs/goverbs/cmd/goverbs/internal/peering"
)

// perftest's defaults.
const (
	benchSize       = 64 << 10
	benchIterations = 1000
	benchDepth      = 128
	sweepFirst      = 2
	sweepLast       = 8 << 20
)

type benchOptions struct {
	peering.Options
	plan        bench.Plan
	size        int
	seconds     float64
	sweep, json bool
}

func benchCommand() command {
	return command{
		name:    "bench",
		args:    "send|write|read|atomic|transfer [host]",
		maxArgs: 2,
		summary: "measure bandwidth, message rate and latency between two hosts",
		about: `Without a host it is the server, for one client. The client's -s, -a, -n, -D, -q,
-t, -l, -I and -m hold for both. Flags are named as in perftest, but both sides
must be goverbs.

For each size it keeps all QPs full to measure bandwidth and rate. Then it times
lone requests from post to completion: a whole round trip, where perftest's send
and write tests print half of one. At the end it verifies the server's memory.

transfer measures the writes of package transfer, with -t of them in flight. It
uses every device, or those that -d lists with commas.`,
		setup: func(fs *flag.FlagSet) action {
			var o benchOptions
			declarePeerFlags(fs, &o.Options, "x")
			fs.IntVar(&o.size, "s", 0, "the `size` of a message in bytes (default 65536; 8 for atomic)")
			fs.BoolVar(&o.sweep, "a", false, "measure all powers of two from 2 bytes up to -s (default 8 MiB)")
			fs.IntVar(&o.plan.Iterations, "n", benchIterations, "the `number` of requests on each QP")
			fs.Float64Var(&o.seconds, "D", 0, "run each measurement for so many `seconds`, in place of -n")
			fs.IntVar(&o.plan.QPs, "q", 1, "the `number` of QPs")
			fs.IntVar(&o.plan.Depth, "t", benchDepth, "the `depth`: requests in flight on each QP")
			fs.IntVar(&o.plan.Batch, "l", 1,
				"the `number` of requests in a batch, with one doorbell and one completion")
			fs.IntVar(&o.plan.Inline, "I", 0, "send messages up to this `size` inline")
			fs.IntVar(&o.plan.MTU, "m", 0, "the path `MTU` (default: the smaller of the ports')")
			fs.BoolVar(&o.json, "json", false, "print one line of JSON for each size")
			return o.run
		},
	}
}

func (o *benchOptions) run(ctx context.Context, args []string, std streams) error {
	if len(args) == 0 {
		return usagef("name the operation: send, write, read, atomic or transfer")
	}
	if err := finishPeerFlags(&o.Options, args[1:], o.plan.MTU); err != nil {
		return err
	}
	o.plan.Op, o.plan.Duration = bench.Op(args[0]), time.Duration(o.seconds*float64(time.Second))
	o.plan.Sizes = o.sizes()
	if err := o.plan.Validate(); err != nil {
		return usageError{err}
	}
	report := benchTable(std.out)
	if o.json {
		report = func(r bench.Result) error { return json.NewEncoder(std.out).Encode(r) }
	}
	run := bench.Run
	if o.plan.Op == bench.Transfer {
		if _, chosen := o.GIDIndex.Get(); chosen || o.Port != 0 || o.Events {
			return usagef("transfer takes none of -i, -x and -e")
		}
		run = bench.RunTransfer
	}
	return run(ctx, o.Options, o.plan, func() { fmt.Fprintf(std.err, "waiting on TCP port %d\n", o.TCPPort) }, report)
}

func (o *benchOptions) sizes() (sizes []int) {
	switch {
	case o.plan.Op == bench.Atomic:
		return []int{cmp.Or(o.size, bench.AtomicSize)}
	case !o.sweep:
		return []int{cmp.Or(o.size, benchSize)}
	}
	last := cmp.Or(o.size, sweepLast)
	for size := sweepFirst; size > 0 && size < last; size *= 2 {
		sizes = append(sizes, size)
	}
	return append(sizes, last)
}

// benchTable prints each row as it comes, so its columns have fixed widths.
func benchTable(w io.Writer) func(bench.Result) error {
	header := fmt.Sprintf("%10s %10s %10s %12s %10s %10s %10s %10s %10s\n",
		"BYTES", "MESSAGES", "Gb/s", "MESSAGES/s", "MIN us", "P50 us", "P99 us", "P99.9 us", "MAX us")
	us := func(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }
	return func(r bench.Result) error {
		l := r.Latency
		_, err := fmt.Fprintf(w, "%s%10d %10d %10.4f %12.0f %10.2f %10.2f %10.2f %10.2f %10.2f\n", header,
			r.Size, r.Messages, r.BytesPerSecond*8/1e9, r.MessagesPerSecond, us(l.Min), us(l.P50), us(l.P99), us(l.P999), us(l.Max))
		header = ""
		return err
	}
}
