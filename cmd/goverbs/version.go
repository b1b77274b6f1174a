package main

import (
	"context"
	"flag"
	"fmt"
	"runtime"
	"runtime/debug"
)

func versionCommand() command {
	return command{
		name:    "version",
		summary: "print the version",
		setup: func(*flag.FlagSet) action {
			return func(_ context.Context, _ []string, std streams) error {
				version := "(unknown)"
				if info, ok := debug.ReadBuildInfo(); ok {
					version = info.Main.Version
				}
				_, err := fmt.Fprintf(std.out, "goverbs %s %s %s/%s\n", version, runtime.Version(), runtime.GOOS,
					runtime.GOARCH)
				return err
			}
		},
	}
}
