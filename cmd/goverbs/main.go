// Goverbs is a toolbox for RDMA devices in one static binary: it lists them,
// diagnoses them, and tests and measures the path between two hosts.
//
// Run "goverbs help" for the commands. The exit status is 0 for success, 1 for
// failure, 2 for a wrong command line, and 128 plus the signal's number after
// an interrupt.
package main

import "github.com/goverbs/goverbs/internal/toolbox"

func main() { toolbox.Main() }
