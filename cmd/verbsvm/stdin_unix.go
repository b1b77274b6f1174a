//go:build unix

package main

import (
	"os"

	"golang.org/x/sys/unix"
)

// mayRead reports whether input is worth passing on. /dev/null is not, and to
// read a terminal from the background would stop the process.
func mayRead(input *os.File) bool {
	info, err := input.Stat()
	if err != nil || info.Mode()&os.ModeCharDevice == 0 {
		return err == nil
	}
	foreground, err := unix.IoctlGetInt(int(input.Fd()), unix.TIOCGPGRP)
	group, _ := unix.Getpgid(0)
	if err == nil {
		return foreground == group
	}
	null, err := os.Stat(os.DevNull)
	return err != nil || !os.SameFile(info, null)
}
