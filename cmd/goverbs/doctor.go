package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"io"

	"github.com/goverbs/goverbs/cmd/goverbs/internal/doctor"
	"github.com/goverbs/goverbs/cmd/goverbs/internal/peering"
)

func doctorCommand() command {
	return command{
		name:    "doctor",
		args:    "[HOST]",
		maxArgs: 1,
		summary: "check that RDMA works here or to a peer, and say what to do if not",
		about: `It checks the kernel, device files, the memlock and cgroup limits, and each port's
state, addresses, network namespace, P_Keys and MTU. Then it sends a packet from
each port to itself. Run it as the user, and in the container, that your program
runs in.

With -l on one host and HOST on another, it tests the path between them instead:
addresses, GID types, P_Keys, and the largest MTU that really passes.

The exit status is 1 if a check failed; warnings do not count.`,
		setup: func(fs *flag.FlagSet) action {
			var o doctorOptions
			fs.StringVar(&o.Device, "d", "", "check only this `device`")
			fs.BoolVar(&o.json, "json", false, "print JSON")
			fs.BoolVar(&o.listen, "l", false, "wait for 'goverbs doctor HOST' on another host")
			fs.IntVar(&o.TCPPort, "p", defaultTCPPort, "meet the peer on this TCP `port`")
			declareGIDFlag(fs, &o.Options, "g")
			return o.run
		},
	}
}

type doctorOptions struct {
	peering.Options
	json, listen bool
}

func (o *doctorOptions) run(ctx context.Context, args []string, std streams) error {
	findings, err := o.examine(ctx, args, std)
	if err = cmp.Or(ctx.Err(), err); err != nil {
		return err
	}
	show := printFindings
	if o.json {
		show = printJSON
	}
	if err := show(std.out, findings); err != nil {
		return err
	}
	if n := doctor.Failures(findings); n > 0 {
		return fmt.Errorf("%d of %d checks failed", n, len(findings))
	}
	return nil
}

func (o *doctorOptions) examine(ctx context.Context, args []string, std streams) ([]doctor.Finding, error) {
	_, fixedGID := o.GIDIndex.Get()
	switch alone := !o.listen && len(args) == 0; {
	case o.listen && len(args) > 0:
		return nil, usagef("give -l on one host, and HOST on the other")
	case alone && (fixedGID || o.TCPPort != defaultTCPPort):
		return nil, usagef("-g and -p need -l or HOST")
	case alone:
		return doctor.Examine(ctx, o.Device), nil
	}
	o.Timeout = defaultPeerTimeout
	if err := finishPeerFlags(&o.Options, args, 0); err != nil {
		return nil, err
	}
	conn, err := o.Meet(ctx, func() { fmt.Fprintf(std.err, "waiting for a peer on TCP port %d\n", o.TCPPort) })
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return doctor.ExaminePath(ctx, o.Options, conn)
}

func printFindings(w io.Writer, findings []doctor.Finding) error {
	table := newTable(w)
	for _, f := range findings {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", f.Verdict, f.Subject, f.Check, f.Detail)
		if f.Remedy != "" {
			fmt.Fprintf(table, "\t\t\t-> %s\n", f.Remedy)
		}
	}
	return table.Flush()
}
