//go:build integration

package soak

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime/debug"
	"time"

	"github.com/goverbs/goverbs/rdmanet"
	"github.com/goverbs/goverbs/uverbs"
)

const (
	bufferSize = 32 << 10
	packetSize = 4096
)

type exchange = func(context.Context) (bytes int, err error)

var errCorrupt = errors.New("corrupt data")

func isCorruption(err error) bool { return errors.Is(err, errCorrupt) }

func same(what string, want, got []byte) (int, error) {
	if !bytes.Equal(want, got) {
		return 0, fmt.Errorf("%w: %s of %d bytes", errCorrupt, what, len(want))
	}
	return len(got), nil
}

// fill returns a prefix of buf, of random length and content, which its first
// word determines.
func fill(random *rand.Rand, buf []byte) []byte {
	return expand(random.Uint64(), buf[:8+random.IntN(len(buf)-7)])
}

func expand(key uint64, buf []byte) []byte {
	var seed [32]byte
	binary.LittleEndian.PutUint64(seed[:], key)
	_, _ = rand.NewChaCha8(seed).Read(buf)
	copy(buf, seed[:8])
	return buf
}

// An end keeps its buffer's slice, which stays valid when the device is closed.
type end struct {
	pd  *uverbs.PD
	cq  *uverbs.CQ
	qp  *uverbs.QP
	mr  *uverbs.MR
	buf []byte
}

func newEnd(dev *uverbs.Device, kind uverbs.QPType) (e end, err error) {
	if e.pd, err = dev.AllocPD(); err != nil {
		return e, err
	}
	if e.cq, err = dev.CreateCQ(uverbs.CQConfig{Depth: 256}); err != nil {
		return e, err
	}
	e.buf = make([]byte, 2*bufferSize)
	if e.mr, err = e.pd.Register(e.buf,
		uverbs.AccessRemoteWrite|uverbs.AccessRemoteRead|uverbs.AccessRemoteAtomic); err != nil {
		return e, err
	}
	e.qp, err = e.pd.CreateQP(uverbs.QPConfig{Type: kind, SendCQ: e.cq})
	return e, err
}

func connect(a, b *uverbs.QP) error {
	ofA, errA := a.Endpoint()
	ofB, errB := b.Endpoint()
	if err := errors.Join(errA, errB); err != nil {
		return err
	}
	// On rxe 7 is for ever, so that a blackout which a busy host prolongs fails nothing.
	options := uverbs.ConnectOptions{Retries: uverbs.Set(7)}
	return errors.Join(a.Connect(ofB, options), b.Connect(ofA, options))
}

func (r *round) pair(kind uverbs.QPType) (a, b end, err error) {
	a, errA := newEnd(r.a, kind)
	b, errB := newEnd(r.b, kind)
	if err := errors.Join(errA, errB); err != nil {
		return a, b, err
	}
	r.madeOnA(a.pd, a.cq, a.mr, a.qp)
	r.closeLater(a.qp)
	if kind == uverbs.UD {
		return a, b, errors.Join(a.qp.Activate(), b.qp.Activate())
	}
	return a, b, connect(a.qp, b.qp)
}

// do posts a batch with one signalled request, and waits for it.
func (e end) do(ctx context.Context, add func(uverbs.Batch)) error {
	b := e.qp.Begin()
	add(b)
	if err := b.Commit(); err != nil {
		return err
	}
	_, err := e.cq.Next(ctx)
	return err
}

func startStream(r *round, random *rand.Rand) (exchange, error) {
	conn, err := rdmanet.Dial("rdma", echoAddress)
	if err != nil {
		return nil, err
	}
	r.closeLater(conn)
	out, in := make([]byte, bufferSize), make([]byte, bufferSize)
	return func(context.Context) (int, error) {
		data := fill(random, out)
		if _, err := conn.Write(data); err != nil {
			return 0, err
		}
		if _, err := io.ReadFull(conn, in[:len(data)]); err != nil {
			return 0, err
		}
		return same("echo", data, in[:len(data)])
	}, nil
}

// startOneSided writes, reads back and counts with an atomic, which a repeated
// packet must not do twice.
func startOneSided(r *round, random *rand.Rand) (exchange, error) {
	a, b, err := r.pair(uverbs.RC)
	var count uint64
	return func(ctx context.Context) (int, error) {
		const wordAt = 2*bufferSize - 8
		data, remote := fill(random, a.buf[:bufferSize-8]), b.mr.Remote()
		if err := a.do(ctx, func(batch uverbs.Batch) {
			batch.Write(0, remote, uverbs.Unsignaled, a.mr.Section(0, len(data)))
			// One packet each: rxe can fail a longer read whose packets are reordered.
			for at := 0; at < len(data); at += packetSize {
				batch.Read(0, remote.Section(at, packetSize), uverbs.Unsignaled,
					a.mr.Section(bufferSize+at, min(packetSize, len(data)-at)))
			}
			batch.FetchAdd(0, remote.Section(wordAt, 8), 1, 0, a.mr.Section(wordAt, 8))
		}); err != nil {
			return 0, err
		}
		if got := binary.NativeEndian.Uint64(a.buf[wordAt:]); got != count {
			return 0, fmt.Errorf("%w: the counter was %d after %d additions", errCorrupt, got, count)
		}
		count++
		return same("read", data, a.buf[bufferSize:][:len(data)])
	}, err
}

// startMessages registers new memory for each receive, for the collector to chase.
func startMessages(r *round, random *rand.Rand) (exchange, error) {
	to, from, err := r.pair(uverbs.RC)
	return func(ctx context.Context) (int, error) {
		data, inbox := fill(random, from.buf[:bufferSize]), make([]byte, bufferSize)
		mr, err := to.pd.Register(inbox, uverbs.AccessLocalWrite)
		if err != nil {
			return 0, err
		}
		defer mr.Close()
		if err := to.qp.PostRecv(0, mr.Local()); err != nil {
			return 0, err
		}
		if err := from.do(ctx, func(batch uverbs.Batch) {
			batch.Send(0, 0,
				from.mr.Section(0, len(data)))
		}); err != nil {
			return 0, err
		}
		c, err := to.cq.Next(ctx)
		if err != nil {
			return 0, err
		}
		return same("message", data, c.Payload(inbox))
	}, err
}

// startDatagrams expects losses, duplicates and late arrivals, so each datagram
// is checked by itself.
func startDatagrams(r *round, random *rand.Rand) (exchange, error) {
	const size = 1024
	a, b, err := r.pair(uverbs.UD)
	if err != nil {
		return nil, err
	}
	peer, err := b.qp.Endpoint()
	if err != nil {
		return nil, err
	}
	ah, err := a.pd.CreateAH(peer.Path())
	if err != nil {
		return nil, err
	}
	r.madeOnA(ah)
	return func(ctx context.Context) (int, error) {
		for {
			data := fill(random, a.buf[:size])
			if err := a.do(ctx, func(batch uverbs.Batch) {
				batch.To(peer.Dest(ah))
				batch.Send(0, 0, a.mr.Section(0, len(data)))
			}); err != nil {
				return 0, err
			}
			brief, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
			c, err := b.cq.Next(brief)
			cancel()
			if errors.Is(err, context.DeadlineExceeded) {
				continue
			} else if err != nil {
				return 0, err
			}
			got := c.Payload(b.buf)
			n, err := same("datagram", expand(binary.LittleEndian.Uint64(got), make([]byte, len(got))), got)
			clear(got) // or it would pass for the next
			return n, errors.Join(err, b.qp.PostRecv(0, b.mr.Local()))
		}
	}, b.qp.PostRecv(0, b.mr.Local())
}

var garbage []byte

// startGarbage keeps the collector running and returning pages to the kernel.
func startGarbage(*round, *rand.Rand) (exchange, error) {
	return func(context.Context) (int, error) {
		garbage = make([]byte, 1<<20)
		debug.FreeOSMemory()
		time.Sleep(100 * time.Millisecond)
		return 0, nil
	}, nil
}
