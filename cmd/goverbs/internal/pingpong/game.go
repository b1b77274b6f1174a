package pingpong

import (
	"bytes"
	"context"
	"fmt"
	"os"

	"github.com/goverbs/goverbs/cmd/goverbs/internal/peering"
	"github.com/goverbs/goverbs/uverbs"
)

// game is the exchange itself. The client sends a fixed pattern and the server
// sends back what it got, as a stock server does by having only one buffer.
//
// Memory is cut into slots, and a request's id is its slot. The last slot holds
// the pattern. Each QP adds two for receives: one being echoed, one arriving.
type game struct {
	Config
	mr       *uverbs.MR
	header   int // bytes before the payload in a slot
	reaper   *peering.Reaper
	lanes    []*lane
	byNumber map[uint32]*lane
	postRecv func(id uint64, bufs ...uverbs.Local) error

	posted, sent, received int
}

const (
	slotsPerQP = 2
	noSlot     = -1
	// The stock tools' -c wants a zero at the start of each page.
	smallestPage = 4096
)

// lane is one QP.
type lane struct {
	*peering.Link
	sending bool
	due     int // the slot to send next, or noSlot
}

func newGame(config Config, side *peering.Side) (*game, error) {
	g := &game{Config: config, byNumber: map[uint32]*lane{}}
	qp := uverbs.QPConfig{Type: qpTypes[g.Transport], SendDepth: 1, MaxSendSGE: 1}
	if g.Transport == UD {
		if g.Size > side.Port.MTU {
			return nil, fmt.Errorf("a datagram of %d bytes exceeds the port's MTU of %d", g.Size, side.Port.MTU)
		}
		g.header, qp.QKey = uverbs.UDHeaderSize, uverbs.Set[uint32](qkey)
	} else {
		qp.MTU = g.MTU
	}
	var err error
	if g.mr, err = side.Alloc((g.patternSlot()+1)*(g.header+g.Size), uverbs.AccessLocalWrite); err != nil {
		return nil, err
	}
	fillPattern(g.payload(g.patternSlot()).Bytes())
	if qp.SendCQ, err = side.Device.CreateCQ(uverbs.CQConfig{Depth: (slotsPerQP + 1) * g.QPs}); err != nil {
		return nil, err
	}
	g.reaper = peering.NewReaper(qp.SendCQ, g.Events)
	if err := g.makeLanes(side, qp); err != nil {
		return nil, err
	}
	for slot := range g.patternSlot() {
		if err := g.offer(slot); err != nil {
			return nil, err
		}
	}
	return g, nil
}

func (g *game) makeLanes(side *peering.Side, qp uverbs.QPConfig) (err error) {
	if g.Transport != SRQ {
		qp.RecvDepth = slotsPerQP
	} else if qp.SRQ, err = side.PD.CreateSRQ(uverbs.SRQConfig{Depth: slotsPerQP * g.QPs}); err != nil {
		return err
	}
	for range g.QPs {
		link, err := side.NewLink(qp)
		if err != nil {
			return err
		}
		l := &lane{Link: link, due: noSlot}
		g.lanes, g.byNumber[l.Number()] = append(g.lanes, l), l
	}
	if g.postRecv = g.lanes[0].PostRecv; qp.SRQ != nil {
		g.postRecv = qp.SRQ.PostRecv
	}
	return nil
}

func fillPattern(b []byte) {
	const prime = 251
	for i := range b {
		if i%smallestPage != 0 {
			b[i] = byte(1 + i%prime)
		}
	}
}

func (g *game) patternSlot() int { return slotsPerQP * g.QPs }

func (g *game) slot(i int) uverbs.Local {
	return g.mr.Section(i*(g.header+g.Size), g.header+g.Size)
}

func (g *game) payload(slot int) uverbs.Local { return g.slot(slot).Section(g.header, g.Size) }

// offer posts a receive. For the check, it first spoils what the slot held.
func (g *game) offer(slot int) error {
	if g.Check {
		b := g.payload(slot).Bytes()
		for i := range b {
			b[i] = 0xff
		}
	}
	return g.postRecv(uint64(slot), g.slot(slot))
}

func (g *game) play(ctx context.Context) error {
	ctx, stop := g.reaper.Watch(ctx, g.Timeout)
	defer stop()
	if g.IsClient() {
		for _, l := range g.lanes {
			l.due = g.patternSlot()
			if err := g.sendDue(l); err != nil {
				return err
			}
		}
	}
	for g.received < g.Iterations || g.sent < g.Iterations {
		cs, err := g.reaper.Next(ctx)
		for i := 0; i < len(cs) && err == nil; i++ {
			err = g.handle(&cs[i])
		}
		if err != nil {
			return fmt.Errorf("after %d of %d messages: %w", g.received, g.Iterations, err)
		}
	}
	return nil
}

func (g *game) handle(c *uverbs.Completion) (err error) {
	l, slot := g.byNumber[c.QP()], int(c.ID())
	if c.Op().IsRecv() {
		if err := g.verify(slot, c.Len()-g.header); err != nil {
			return err
		}
		g.received++
		if l.due = slot; g.IsClient() {
			l.due, err = g.patternSlot(), g.offer(slot)
		}
	} else {
		g.sent++
		if l.sending = false; !g.IsClient() {
			err = g.offer(slot)
		}
	}
	if err != nil {
		return err
	}
	return g.sendDue(l)
}

func (g *game) sendDue(l *lane) error {
	if l.sending || l.due == noSlot || g.posted == g.Iterations {
		return nil
	}
	b := l.Begin()
	b.Send(uint64(l.due), 0, g.payload(l.due))
	l.sending, l.due = true, noSlot
	g.posted++
	return b.Commit()
}

func (g *game) verify(slot, length int) error {
	if length != g.Size {
		return fmt.Errorf("a message has %d bytes, not %d: give both sides the same size", length, g.Size)
	}
	if !g.Check {
		return nil
	}
	got := g.payload(slot).Bytes()
	if g.IsClient() {
		if !bytes.Equal(got, g.payload(g.patternSlot()).Bytes()) {
			return fmt.Errorf("invalid data: the %d bytes that came back are not those that were sent", length)
		}
		return nil
	}
	for i, page := 0, os.Getpagesize(); i < length; i += page {
		if got[i] != 0 {
			return fmt.Errorf("invalid data in page %d (a stock client needs -c too)", i/page)
		}
	}
	return nil
}
