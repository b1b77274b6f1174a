package main

import (
	"context"
	"flag"
	"fmt"
	"math"
	"net"
	"net/netip"
	"strconv"

	"github.com/goverbs/goverbs/cmd/goverbs/internal/rping"
)

func rpingCommand() command {
	return command{
		name:    "rping",
		summary: "test a connection by IP address, against itself or librdmacm's rping",
		about: `
For each ping the server reads the client's buffer by RDMA and writes it back.
The server ends when its client disconnects.

  goverbs rping -s
  goverbs rping -c -a 192.0.2.1 -C 10 -V`,
		setup: func(flags *flag.FlagSet) action {
			var f rpingFlags
			flags.BoolVar(&f.server, "s", false, "be the server")
			flags.BoolVar(&f.client, "c", false, "be the client")
			flags.StringVar(&f.host, "a", "", "the server's `host`; for the server, every device by default")
			flags.IntVar(&f.port, "p", rping.DefaultPort, "the server's `port`")
			flags.TextVar(&f.source, "I", netip.Addr{}, "the client's own `address`")
			flags.IntVar(&f.Count, "C", 0, "the `number` of pings that the client sends; 0 for no end")
			flags.IntVar(&f.Size, "S", rping.DefaultSize, "the `bytes` in a ping; the server takes any size")
			flags.BoolVar(&f.Validate, "V", false, "check that each ping comes back unchanged")
			flags.BoolVar(&f.verbose, "v", false, "print each ping")
			return func(ctx context.Context, _ []string, std streams) error { return f.run(ctx, std) }
		},
	}
}

type rpingFlags struct {
	rping.Options
	server, client, verbose bool
	host                    string
	port                    int
	source                  netip.Addr
}

func (f *rpingFlags) check() error {
	switch {
	case f.server == f.client:
		return usagef("give either -s or -c")
	case f.client && f.host == "":
		return usagef("the client needs the server's address, with -a")
	case f.port < 1 || f.port > math.MaxUint16:
		return usagef("-p is %d, want 1 to %d", f.port, math.MaxUint16)
	case f.Size < rping.MinSize || f.Size > rping.MaxSize:
		return usagef("-S is %d, want %d to %d", f.Size, rping.MinSize, rping.MaxSize)
	case f.Count < 0:
		return usagef("-C is %d, and cannot be negative", f.Count)
	}
	return nil
}

func (f *rpingFlags) run(ctx context.Context, std streams) error {
	if err := f.check(); err != nil {
		return err
	}
	f.Address, f.Source = net.JoinHostPort(f.host, strconv.Itoa(f.port)), f.source
	if f.verbose {
		f.Log = std.out
	}
	run := rping.Client
	if f.server {
		run = rping.Server
	}
	pings, err := run(ctx, f.Options)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(std.out, "%d pings\n", pings)
	return err
}
