package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/goverbs/goverbs/cmd/goverbs/internal/counters"
)

type countersOptions struct {
	device     string
	interval   time.Duration
	count      int
	all        bool
	json       bool
	prometheus bool
}

func countersCommand() command {
	return command{
		name:    "counters",
		summary: "show port and hardware counters, once or as rates",
		about: `Counters keep the kernel's names and units: port_xmit_data and port_rcv_data
count four-byte words. With -json each reading is one line.`,
		setup: func(fs *flag.FlagSet) action {
			var o countersOptions
			fs.StringVar(&o.device, "d", "", "show only this `device`")
			fs.DurationVar(&o.interval, "interval", 0,
				"show rates over each such `period`, such as 1s, until interrupted")
			fs.IntVar(&o.count, "n", 0, "with -interval, stop after `count` readings")
			fs.BoolVar(&o.all, "all", false, "with -interval, also show counters that stand still")
			fs.BoolVar(&o.json, "json", false, "print JSON")
			fs.BoolVar(&o.prometheus, "prometheus", false, "print Prometheus's text format")
			return o.run
		},
	}
}

func (o *countersOptions) run(ctx context.Context, _ []string, std streams) error {
	switch {
	case o.interval < 0 || o.count < 0:
		return usagef("-interval and -n cannot be negative")
	case o.interval == 0 && o.count > 0:
		return usagef("-n needs -interval")
	case o.prometheus && (o.json || o.interval > 0):
		return usagef("-prometheus excludes -json and -interval")
	}
	then := time.Now()
	before, err := counters.Read(o.device)
	if err != nil {
		return err
	}
	if o.interval == 0 {
		return o.print(std.out, then, before)
	}
	tick := time.Tick(o.interval)
	for n := 0; o.count == 0 || n < o.count; n++ {
		select {
		case <-tick:
		case <-ctx.Done():
			return ctx.Err()
		}
		at := time.Now()
		now, err := counters.Read(o.device)
		if err != nil {
			return err
		}
		counters.SetRates(now, before, at.Sub(then))
		before, then = slices.Clone(now), at
		if !o.all {
			now = slices.DeleteFunc(now, func(c counters.Counter) bool { return c.Rate != nil && *c.Rate == 0 })
		}
		if err := o.print(std.out, at, now); err != nil {
			return err
		}
	}
	return nil
}

func (o *countersOptions) print(w io.Writer, at time.Time, list []counters.Counter) error {
	if o.prometheus {
		_, err := io.WriteString(w, counters.Prometheus(list))
		return err
	}
	if o.json {
		return json.NewEncoder(w).Encode(struct {
			Time     time.Time          `json:"time"`
			Counters []counters.Counter `json:"counters"`
		}{at, append([]counters.Counter{}, list...)})
	}
	table, header := newTable(w), "DEVICE\tPORT\tGROUP\tCOUNTER\tVALUE"
	if o.interval > 0 {
		header = at.Format("\n"+time.TimeOnly+"\n") + header + "\tPER SECOND"
	}
	fmt.Fprintln(table, header)
	for _, c := range list {
		port := "-"
		if c.Port > 0 {
			port = fmt.Sprint(c.Port)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%d", c.Device, port, c.Group, c.Name, c.Value)
		if c.Rate != nil {
			fmt.Fprintf(table, "\t%.1f", *c.Rate)
		}
		fmt.Fprintln(table)
	}
	return table.Flush()
}
