// Command prober measures round trips with UD datagrams, as network monitors
// do. Each probe has an address handle of its own with a new flow label, which
// on RoCE v2 sends it down another of the network's equal routes.
//
//	prober [-d DEVICE]              answers probes, and prints its endpoint
//	prober [-d DEVICE] ENDPOINT...  probes those
//
// It cannot answer on EFA, which does not say where a datagram came from.
package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"time"

	"github.com/goverbs/goverbs/uverbs"
)

var (
	device  = flag.String("d", "", "RDMA device")
	count   = flag.Int("n", 5, "probes for each endpoint")
	timeout = flag.Duration("w", time.Second, "how long to wait for an answer")
)

func main() {
	log.SetFlags(0)
	flag.Parse()
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

type prober struct {
	pd             *uverbs.PD
	sent, received *uverbs.CQ
	qp             *uverbs.QP
	out            io.Writer
	pool           *uverbs.Pool
}

func run(ctx context.Context) error {
	dev, err := uverbs.Open(*device)
	if err != nil {
		return err
	}
	defer dev.Close()
	p, err := newProber(dev, os.Stdout)
	if err != nil {
		return err
	}
	if flag.NArg() == 0 {
		return p.answer(ctx)
	}
	for _, text := range flag.Args() {
		var peer uverbs.Endpoint
		err := peer.UnmarshalText([]byte(text))
		for i := 0; i < *count && err == nil; i++ {
			err = p.probe(ctx, peer)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func newProber(dev *uverbs.Device, out io.Writer) (p prober, err error) {
	p.out = out
	// A datagram that does not fit its receive would fail the QP, so each holds the largest MTU.
	const buffers, size = 32, uverbs.UDHeaderSize + 4096
	if p.pd, err = dev.AllocPD(); err != nil {
		return p, err
	}
	if p.sent, err = dev.CreateCQ(uverbs.CQConfig{}); err != nil {
		return p, err
	}
	if p.received, err = dev.CreateCQ(uverbs.CQConfig{}); err != nil {
		return p, err
	}
	if p.qp, err = p.pd.CreateQP(uverbs.QPConfig{Type: uverbs.UD, SendCQ: p.sent, RecvCQ: p.received}); err != nil {
		return p, err
	}
	mr, err := p.pd.Alloc(buffers*size, uverbs.AccessLocalWrite)
	if err != nil {
		return p, err
	}
	p.pool, err = uverbs.NewPool(mr, size)
	for i := 0; i < buffers && err == nil; i++ {
		buf, _ := p.pool.Get()
		err = p.qp.PostRecv(buf.ID(), buf.Local())
	}
	return p, errors.Join(err, p.qp.Activate())
}

// send sends one datagram through an address handle that lives just as long.
func (p prober) send(ctx context.Context, path uverbs.Path, to uverbs.Dest, data []byte) (err error) {
	if to.AH, err = p.pd.CreateAH(path); err != nil {
		return err
	}
	defer to.AH.Close()
	b := p.qp.Begin()
	b.To(to)
	b.SendInline(0, 0, data)
	if err := b.Commit(); err != nil {
		return err
	}
	_, err = p.sent.Next(ctx)
	return err
}

// receive lends the next datagram to handle.
func (p prober) receive(ctx context.Context, handle func(c *uverbs.Completion, buf []byte)) error {
	c, err := p.received.Next(ctx)
	if err != nil {
		return err
	}
	buf, _ := p.pool.Lookup(c.ID())
	handle(&c, buf.Bytes())
	return p.qp.PostRecv(buf.ID(), buf.Local())
}

func (p prober) answer(ctx context.Context) error {
	own, err := p.qp.Endpoint()
	if err != nil {
		return err
	}
	fmt.Fprintln(p.out, own)
	for err == nil {
		err = p.receive(ctx, func(c *uverbs.Completion, buf []byte) {
			path, err := p.qp.ReplyPath(c, buf)
			if err == nil {
				err = p.send(ctx, path, uverbs.Dest{QP: c.SourceQP(), QKey: uverbs.DefaultQKey}, c.Payload(buf))
			}
			if err != nil {
				log.Print(err) // one prober's trouble must not stop the answers to others
			}
		})
	}
	return err
}

func (p prober) probe(ctx context.Context, peer uverbs.Endpoint) error {
	path := peer.Path()
	path.FlowLabel = rand.N[uint32](1 << 20)
	token, start := fmt.Append(nil, rand.Uint64()), time.Now()
	err := p.send(ctx, path, uverbs.Dest{QP: peer.QP, QKey: peer.QKey}, token)
	ctx, cancel := context.WithTimeout(ctx, *timeout)
	defer cancel()
	for answered := false; err == nil && !answered; { // late answers to earlier probes are skipped
		err = p.receive(ctx, func(c *uverbs.Completion, buf []byte) { answered = bytes.Equal(c.Payload(buf), token) })
	}
	switch {
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, uverbs.ErrUnreachable):
		fmt.Fprintf(p.out, "%s flow %#05x: lost\n", peer.GID, path.FlowLabel)
	case err != nil:
		return err
	default:
		fmt.Fprintf(p.out, "%s flow %#05x: answered in %s\n", peer.GID, path.FlowLabel, time.Since(start))
	}
	return nil
}
