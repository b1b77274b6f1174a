package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strings"
)

const (
	exitOK         = 0
	exitFailure    = 1
	exitUsage      = 2
	exitSignalBase = 128
)

// command is one tool of the box.
type command struct {
	name    string
	args    string // what follows the flags in the usage line
	maxArgs int    // more arguments than this are a usage error
	summary string // one line, for the list of commands
	about   string // further paragraphs, for the command's own help
	// setup declares the flags and returns what to run once they are parsed.
	setup func(*flag.FlagSet) action
}

// action runs a command. It must return soon after ctx ends.
type action func(ctx context.Context, args []string, std streams) error

type streams struct {
	in       io.Reader
	out, err io.Writer
}

// usageError is a mistake on the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error {
	return usageError{fmt.Errorf(format, args...)}
}

// run carries out a command line and returns the exit status.
func run(ctx context.Context, cmds []command, args []string, std streams) int {
	if len(args) == 0 {
		printOverview(std.err, cmds)
		return exitUsage
	}
	name, args := args[0], args[1:]
	switch name {
	case "help", "-h", "-help", "--help":
		if len(args) == 0 || args[0] == "help" {
			printOverview(std.out, cmds)
			return exitOK
		}
		name, args = args[0], []string{"-h"}
	case "-version", "--version":
		name = "version"
	}
	i := slices.IndexFunc(cmds, func(c command) bool { return c.name == name })
	if i < 0 {
		fmt.Fprintf(std.err, "goverbs: unknown command %q\nRun 'goverbs help' for the list.\n", name)
		return exitUsage
	}

	err := cmds[i].run(ctx, args, std)
	if err == nil {
		return exitOK
	}
	if cause, ok := signalled(ctx); ok {
		return cause.status()
	}
	fmt.Fprintf(std.err, "goverbs %s: %v\n", name, err)
	if errors.As(err, new(usageError)) {
		fmt.Fprintf(std.err, "Run 'goverbs help %s' for usage.\n", name)
		return exitUsage
	}
	return exitFailure
}

func (c command) run(ctx context.Context, args []string, std streams) error {
	flags := flag.NewFlagSet(c.name, flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	act := c.setup(flags)
	args, err := parseMixed(flags, args)
	switch {
	case errors.Is(err, flag.ErrHelp):
		c.printHelp(std.out, flags)
		return nil
	case err != nil:
		return usageError{err}
	case len(args) > c.maxArgs:
		return usagef("unexpected argument %q", args[c.maxArgs])
	}
	return act(ctx, args, std)
}

// parseMixed lets flags follow arguments, as the C tools do, and returns the arguments.
func parseMixed(flags *flag.FlagSet, words []string) ([]string, error) {
	var args []string
	for {
		if err := flags.Parse(words); err != nil {
			return nil, err
		}
		rest := flags.Args()
		if used := len(words) - len(rest); len(rest) == 0 || used > 0 && words[used-1] == "--" {
			return append(args, rest...), nil
		}
		args, words = append(args, rest[0]), rest[1:]
	}
}

func printOverview(w io.Writer, cmds []command) {
	fmt.Fprint(w, "goverbs inspects, tests and measures RDMA devices.\n\nUsage: goverbs COMMAND [flags] "+
		"[arguments]\n\nCommands:\n")
	for _, c := range cmds {
		fmt.Fprintf(w, "  %-10s%s\n", c.name, c.summary)
	}
	fmt.Fprint(w, "\nRun 'goverbs help COMMAND' for more.\n"+
		"Exit status: 0 success, 1 failure, 2 wrong command line, 130 interrupted.\n")
}

func (c command) printHelp(w io.Writer, flags *flag.FlagSet) {
	var defaults strings.Builder
	flags.SetOutput(&defaults)
	flags.PrintDefaults()
	usage := "goverbs " + c.name
	if defaults.Len() > 0 {
		usage += " [flags]"
	}
	fmt.Fprintf(w, "Usage: %s\n\n%s%s.\n", strings.TrimSpace(usage+" "+c.args), strings.ToUpper(c.summary[:1]),
		c.summary[1:])
	if c.about != "" {
		fmt.Fprintf(w, "\n%s\n", strings.TrimSpace(c.about))
	}
	if defaults.Len() > 0 {
		fmt.Fprintf(w, "\nFlags:\n%s", &defaults)
	}
}
