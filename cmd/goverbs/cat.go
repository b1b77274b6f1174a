package main

import (
	"context"
	"flag"
	"io"

	"github.com/goverbs/goverbs/rdmanet"
)

func catCommand() command {
	return command{
		name: "cat", args: "HOST:PORT", maxArgs: 1,
		summary: "join standard input and output to a stream over RDMA",
		about: `
Like netcat. At the end of its input it closes the connection for writing, and
it exits once both directions have ended. It succeeds only if the peer has closed
in order too, so a transfer that is cut short, or that the receiver cannot write
out, fails on both sides.

The peer may be any rsockets program. One in C, or of goverbs' first release,
does not confirm its end: success then means that its device took every byte.

  goverbs cat -l :7471 </dev/null >copy
  goverbs cat 192.0.2.1:7471 <original`,
		setup: func(flags *flag.FlagSet) action {
			listen := flags.Bool("l", false, "wait for one connection; an empty HOST means every device")
			return func(ctx context.Context, args []string, std streams) error {
				if len(args) == 0 {
					return usagef("HOST:PORT is missing")
				}
				conn, err := openStream(ctx, args[0], *listen)
				if err != nil {
					return err
				}
				return relay(ctx, conn, std)
			}
		},
	}
}

func openStream(ctx context.Context, address string, listen bool) (*rdmanet.Conn, error) {
	if !listen {
		return new(rdmanet.Dialer).DialRDMA(ctx, "rdma", address)
	}
	l, err := (&rdmanet.ListenConfig{Backlog: 1}).Listen(ctx, "rdma", address)
	if err != nil {
		return nil, err
	}
	defer l.Close()
	return l.AcceptRDMA(ctx)
}

// relay copies both ways, and closes conn. A failure does not wait for the
// other direction, since nothing can interrupt a read of standard input.
func relay(ctx context.Context, conn *rdmanet.Conn, std streams) error {
	const directions = 2
	ended := make(chan error, directions)
	go func() {
		_, err := conn.ReadFrom(std.in)
		if err == nil {
			err = conn.CloseWrite()
		}
		ended <- err
	}()
	go func() {
		_, err := io.Copy(std.out, conn)
		ended <- err
	}()
	for range directions {
		var err error
		select {
		case err = <-ended:
		case <-ctx.Done():
			err = ctx.Err()
		}
		if err != nil {
			_ = conn.Abort() // err says more
			return err
		}
	}
	return conn.Shutdown(ctx)
}
