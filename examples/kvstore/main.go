// Command kvstore is a key-value store whose server only lends its memory.
// Clients get with one-sided reads and update with compare-swap.
//
//	kvstore serve HOST:PORT
//	kvstore get   HOST:PORT KEY
//	kvstore put   HOST:PORT KEY VALUE
//	kvstore count HOST:PORT KEY N      adds 1 to a number, N times
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"strconv"

	"github.com/goverbs/goverbs/uverbs"
)

var errUsage = errors.New("usage: kvstore serve|get|put|count HOST:PORT [KEY [VALUE|N]]")

func main() {
	log.SetFlags(0)
	if err := run(context.Background(), uverbs.Host{}, os.Args[1:], os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, host uverbs.Host, args []string, out io.Writer) error {
	if len(args) == 2 && args[0] == "serve" {
		return serve(ctx, host, args[1])
	}
	if len(args) < 3 || len(args) != map[string]int{"get": 3, "put": 4, "count": 4}[args[0]] {
		return errUsage
	}
	c, err := dial(ctx, host, args[1])
	if err != nil {
		return err
	}
	defer c.close()
	switch key := args[2]; args[0] {
	case "put":
		return c.update(ctx, key, func(string) string { return args[3] })
	case "count":
		times, err := strconv.Atoi(args[3])
		for ; times > 0 && err == nil; times-- {
			err = c.update(ctx, key, increment)
		}
		return err
	default:
		found, err := c.find(ctx, key)
		if err != nil {
			return err
		}
		if found.word == 0 {
			return fmt.Errorf("%s: not found", key)
		}
		_, err = fmt.Fprintln(out, found.value)
		return err
	}
}

func increment(old string) string {
	n, _ := strconv.Atoi(old) // anything but a number counts as zero
	return strconv.Itoa(n + 1)
}
