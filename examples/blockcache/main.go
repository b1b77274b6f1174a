// Blockcache serves a file from memory, and fetches any of its 4 KiB blocks in one operation. The blocks go by
// RDMA, over every device that the two hosts have, or else by TCP.
//
//	blockcache serve HOST:PORT FILE
//	blockcache fetch HOST:PORT BLOCK... >OUTPUT
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"os"
	"strconv"
	"time"

	"github.com/goverbs/goverbs/transfer"
)

const blockSize = 4096

func main() {
	e, err := transfer.New(transfer.Config{Logger: slog.Default()})
	if err != nil {
		log.Fatal(err)
	}
	switch args := os.Args[1:]; {
	case len(args) == 3 && args[0] == "serve":
		err = serve(e, args[1], args[2])
	case len(args) >= 3 && args[0] == "fetch":
		err = fetch(e, args[1], args[2:], os.Stdout)
	default:
		err = errors.New("usage: blockcache serve HOST:PORT FILE | fetch HOST:PORT BLOCK [BLOCK]")
	}
	if err := errors.Join(err, e.Close()); err != nil {
		log.Fatal(err)
	}
}

func serve(e *transfer.Engine, address, path string) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	data = append(data, make([]byte, -len(data)&(blockSize-1))...) // The last block is padded.
	if _, err := e.Expose("blocks", data, transfer.Read); err != nil {
		return err
	}
	l, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	return e.Serve(l)
}

func fetch(e *transfer.Engine, address string, numbers []string, out io.Writer) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	buf := make([]byte, len(numbers)*blockSize)
	local, err := e.Register(buf)
	if err != nil {
		return err
	}
	blocks := make([]transfer.Block, len(numbers))
	for i, text := range numbers {
		n, err := strconv.ParseUint(text, 10, 40)
		if err != nil {
			return fmt.Errorf("%q is no block number", text)
		}
		blocks[i] = transfer.Block{Local: local.Section(i*blockSize, blockSize), Offset: int64(n) * blockSize}
	}
	peer, err := e.Dial(ctx, address)
	if err != nil {
		return err
	}
	cache, err := peer.Open(ctx, "blocks")
	if err != nil {
		return err
	}
	if err := cache.Read(ctx, blocks); err != nil {
		return err
	}
	_, err = out.Write(buf)
	return err
}
