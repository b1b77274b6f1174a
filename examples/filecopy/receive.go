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

func receive(ctx context.Context, host uverbs.Host, address, path string) error {
	listener, err := rdmacm.Listen(ctx, address, rdmacm.Config{Host: host})
	if err != nil {
		return err
	}
	defer listener.Close()
	fmt.Println("listening on", listener.Addr())
	request, err := listener.Next(ctx)
	if err != nil {
		return err
	}
	defer request.Close()
	dev, err := host.Open(request.Route().Device)
	if err != nil {
		return err
	}
	defer dev.Close()
	s, err := newSide(dev, request.Route(), uverbs.AccessRemoteWrite)
	if err != nil {
		return err
	}
	ring, err := s.ring.Remote().MarshalBinary()
	if err != nil {
		return err
	}
	conn, err := request.Accept(ctx, s.qp, rdmacm.Params{PrivateData: ring})
	if err != nil {
		return err
	}
	defer conn.Close()
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	hash := sha256.New()
	if err := errors.Join(s.pull(ctx, io.MultiWriter(file, hash)), file.Close()); err != nil {
		return explain(conn, err)
	}
	if err := s.say(hash.Sum(nil)); err != nil {
		return err
	}
	select { // the sender leaves when it has the checksum
	case <-conn.Done():
	case <-ctx.Done():
	}
	return s.compare(hash.Sum(nil))
}

// pull stores chunks until the sender's checksum comes.
func (s side) pull(ctx context.Context, w io.Writer) error {
	for n := 0; ; n++ {
		c, err := s.message(ctx)
		length, isChunk := c.Imm()
		if err != nil || !isChunk {
			return err
		}
		data := s.chunk(n, int(length)).Bytes()
		if data == nil {
			return fmt.Errorf("the sender announced a chunk of %d bytes", length)
		}
		if _, err := w.Write(data); err != nil {
			return err
		}
		if err := s.say(nil); err != nil {
			return err
		}
	}
}
