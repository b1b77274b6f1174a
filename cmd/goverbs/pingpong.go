package main

import (
	"context"
	"flag"

	"github.com/goverbs/goverbs/cmd/goverbs/internal/pingpong"
)

func pingpongCommand() command {
	return command{
		name:    "pingpong",
		args:    "[host]",
		maxArgs: 1,
		summary: "bounce messages off a peer, which may be ibv_rc_pingpong",
		about: `Without a host it is the server, for one client. Either side may be the stock
ibv_rc_pingpong, ibv_uc_pingpong, ibv_ud_pingpong or ibv_srq_pingpong. Give both
sides the same -t, -s, -n, -m, -q and -c.`,
		setup: func(fs *flag.FlagSet) action {
			var c pingpong.Config
			declarePeerFlags(fs, &c.Options, "g")
			fs.StringVar((*string)(&c.Transport), "t", string(pingpong.RC), "the `transport`: rc, uc, ud or srq")
			fs.IntVar(&c.Size, "s", 0, "the `size` of a message in bytes (default 4096; 1024 for ud)")
			fs.IntVar(&c.Iterations, "n", 1000, "the `number` of exchanges")
			fs.IntVar(&c.MTU, "m", 0, "the path `MTU` (default 1024)")
			fs.IntVar(&c.QPs, "q", 0, "the `number` of QPs, for srq (default 16)")
			fs.BoolVar(&c.Check, "c", false, "check the data: the client compares every byte that comes back")
			return func(ctx context.Context, args []string, std streams) error {
				if err := finishPeerFlags(&c.Options, args, c.MTU); err != nil {
					return err
				}
				if err := c.Validate(); err != nil {
					return usageError{err}
				}
				return pingpong.Run(ctx, c, std.out)
			}
		},
	}
}
