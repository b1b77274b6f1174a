// Goverbs is a toolbox for RDMA devices in one static binary: it lists them,
// diagnoses them, and tests and measures the path between two hosts.
//
// Run "goverbs help" for the commands. The exit status is 0 for success, 1 for
// failure, 2 for a wrong command line, and 128 plus the signal's number after
// an interrupt.
package main

import "os"

func main() {
	os.Exit(run(untilSignal(), commands(), os.Args[1:], streams{os.Stdin, os.Stdout, os.Stderr}))
}

// commands lists the toolbox in the order that help shows. Each command has a
// file here, and a package under internal if it outgrows that.
func commands() []command {
	return []command{
		devicesCommand(),
		doctorCommand(),
		linkCommand(),
		countersCommand(),
		resourcesCommand(),
		pingpongCommand(),
		rpingCommand(),
		catCommand(),
		benchCommand(),
		versionCommand(),
	}
}
