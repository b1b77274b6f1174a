package main

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/goverbs/goverbs/rdmacm"
	"github.com/goverbs/goverbs/uverbs"
)

func send(ctx context.Context, host uverbs.Host, address, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	conn, err := rdmacm.Resolve(ctx, address, rdmacm.Config{Host: host})
	if err != nil {
		return err
	}
	defer conn.Close()
	dev, err := host.Open(conn.Route().Device)
	if err != nil {
		return err
	}
	defer dev.Close()
	s, err := newSide(dev, conn.Route(), 0)
	if err != nil {
		return err
	}
	if err := conn.Connect(ctx, s.qp, rdmacm.Params{}); err != nil {
		return err
	}
	var ring uverbs.Remote
	if err := ring.UnmarshalBinary(conn.PrivateData()[:uverbs.RemoteSize]); err != nil {
		return err
	}
	hash := sha256.New()
	if err := s.push(ctx, io.TeeReader(file, hash), ring); err != nil {
		return explain(conn, err)
	}
	err = s.say(hash.Sum(nil))
	// What is left of the receiver's messages ends with its checksum.
	for c := (uverbs.Completion{}); err == nil && c.Len() != sumSize; {
		c, err = s.message(ctx)
	}
	if err != nil {
		return explain(conn, err)
	}
	return s.compare(hash.Sum(nil))
}

func (s side) push(ctx context.Context, r io.Reader, ring uverbs.Remote) error {
	defer fmt.Fprintln(os.Stderr)
	for n, total := 0, 0; ; n++ {
		if n >= chunks { // wait until the chunk is free, on both sides
			if _, err := s.message(ctx); err != nil {
				return err
			}
		}
		length, err := io.ReadFull(r, s.chunk(n, chunkSize).Bytes())
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil && !errors.Is(err, io.ErrUnexpectedEOF) {
			return err
		}
		b := s.qp.Begin()
		b.WriteImm(0, ring.Section(n%chunks*chunkSize, length), uint32(length), 0, s.chunk(n, length))
		if err := b.Commit(); err != nil {
			return err
		}
		total += length
		fmt.Fprintf(os.Stderr, "\r%d bytes sent", total)
	}
}
