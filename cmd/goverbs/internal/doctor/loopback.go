package doctor

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/goverbs/goverbs/cmd/goverbs/internal/peering"
	"github.com/goverbs/goverbs/uverbs"
)

// patience is how long a packet may take, with its retries.
const patience = 4 * time.Second

// checkLoopback sends one packet of the full MTU from the port to itself.
func checkLoopback(ctx context.Context, device string, port uverbs.Port) Finding {
	side, err := peering.Options{Device: device, Port: port.Number}.Open(nil, netip.Addr{})
	if err == nil {
		err = errors.Join(pass(ctx, side, port.MTU,
			func(own uverbs.Endpoint) (uverbs.Endpoint, error) { return own, nil }), side.Close())
	}
	if err != nil {
		f := Finding{Verdict: Failure, Check: "loopback", Detail: err.Error()}
		if !errors.Is(err, uverbs.ErrMemlock) {
			f.Remedy = "see dmesg; on Ethernet, allow UDP port 4791; Soft-RoCE needs its interface in the host's " +
				"network namespace"
		}
		return f
	}
	return Finding{Verdict: OK, Check: "loopback",
		Detail: fmt.Sprintf("%d bytes sent over %s and verified", port.MTU, side.ReliableType())}
}

// pass sends one packet of an MTU to a peer, and expects one from it. swap trades endpoints with the peer. What pass
// makes ends with the side.
func pass(ctx context.Context, side *peering.Side, size int, swap func(uverbs.Endpoint) (uverbs.Endpoint, error)) error {
	mr, err := side.Alloc(2*size, uverbs.AccessLocalWrite)
	if err != nil {
		return err
	}
	from, to := mr.Section(0, size), mr.Section(size, size)
	for i := range size {
		from.Bytes()[i] = byte(i%251 + 1)
	}
	cq, err := side.Device.CreateCQ(uverbs.CQConfig{Depth: 2})
	if err != nil {
		return err
	}
	link, err := side.NewLink(uverbs.QPConfig{Type: side.ReliableType(), SendCQ: cq, MTU: size, SendDepth: 1,
		RecvDepth: 1, MaxSendSGE: 1})
	if err != nil {
		return err
	}
	own, err := link.Endpoint()
	if err = cmp.Or(err, link.PostRecv(0, to)); err != nil {
		return err
	}
	peer, err := swap(own)
	if err != nil {
		return err
	}
	// The second swap tells each side that the other is ready, or has failed to get there.
	connectErr := link.Connect(peer)
	if _, err := swap(own); err != nil || connectErr != nil {
		return cmp.Or(connectErr, err)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("nothing arrived in %v", patience))
	defer cancel()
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
