package doctor

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/goverbs/goverbs/cmd/goverbs/internal/peering"
	"github.com/goverbs/goverbs/uverbs"
)

const loopbackTimeout = 10 * time.Second

// checkLoopback sends one packet of the full MTU from the port to itself.
func checkLoopback(ctx context.Context, device string, port uverbs.Port) Finding {
	ctx, cancel := context.WithTimeoutCause(ctx, loopbackTimeout, fmt.Errorf("nothing arrived in %v", loopbackTimeout))
	defer cancel()
	side, err := peering.Options{Device: device, Port: port.Number}.Open(nil, netip.Addr{})
	if err == nil {
		err = errors.Join(loopback(ctx, side, port.MTU), side.Close())
	}
	if err != nil {
		f := Finding{Verdict: Failure, Check: "loopback", Detail: err.Error()}
		if !errors.Is(err, uverbs.ErrMemlock) {
			f.Remedy = "see dmesg; on Ethernet, allow UDP port 4791; Soft-RoCE needs its interface in the host's network namespace"
		}
		return f
	}
	return Finding{Verdict: OK, Check: "loopback", Detail: fmt.Sprintf("%d bytes sent over %s and verified", port.MTU, side.ReliableType())}
}

func loopback(ctx context.Context, side *peering.Side, size int) error {
	mr, err := side.PD.Alloc(2*size, uverbs.AccessLocalWrite)
	if err != nil {
		return err
	}
	from, to := mr.Section(0, size), mr.Section(size, size)
	_, _ = rand.Read(from.Bytes()) // never fails
	cq, err := side.Device.CreateCQ(uverbs.CQConfig{Depth: 2})
	if err != nil {
		return err
	}
	link, err := side.NewLink(uverbs.QPConfig{Type: side.ReliableType(), SendCQ: cq, SendDepth: 1, RecvDepth: 1, MaxSendSGE: 1})
	if err != nil {
		return err
	}
	self, err := link.Endpoint()
	if err != nil {
		return err
	}
	if err := errors.Join(link.Connect(self), link.PostRecv(0, to)); err != nil {
		return err
	}
	b := link.Begin()
	b.Send(0, 0, from)
	if err := b.Commit(); err != nil {
		return err
	}
	reaper := peering.NewReaper(cq, true)
	for pending := 2; pending > 0; {
		cs, err := reaper.Next(ctx)
		if err != nil {
			return err
		}
		pending -= len(cs)
	}
	if !bytes.Equal(from.Bytes(), to.Bytes()) {
		return errors.New("the data that arrived is not what was sent")
	}
	return nil
}
