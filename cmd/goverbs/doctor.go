package main

import (
	"context"
	"flag"
	"fmt"
	"io"

	"github.com/goverbs/goverbs/cmd/goverbs/internal/doctor"
)

func doctorCommand() command {
	return command{
		name:    "doctor",
		summary: "check that RDMA works here, and say what to do if not",
		about: `It checks modules, device files and their permissions, the memlock limit, and
each port's state, addresses and MTU. Then it sends a packet from each port to
itself. Run it as the user, and in the container, that your program runs in.
The exit status is 1 if a check failed; warnings do not count.`,
		setup: func(fs *flag.FlagSet) action {
			device := fs.String("d", "", "check only this `device`")
			asJSON := fs.Bool("json", false, "print JSON")
			return func(ctx context.Context, _ []string, std streams) error {
				findings := doctor.Examine(ctx, *device)
				if ctx.Err() != nil {
					return ctx.Err()
				}
				show := printFindings
				if *asJSON {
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
		},
	}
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
