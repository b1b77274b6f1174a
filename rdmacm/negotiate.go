package rdmacm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/ibta"
	"github.com/goverbs/goverbs/internal/refusal"
	"github.com/goverbs/goverbs/uverbs"
)

// A peer that calls a request stale ends its old connection at the same time (cm_match_req in core/cm.c). That takes a
// round trip, so the pauses before asking again start short, and add up to about 2.5 s.
const (
	firstStalePause = 10 * time.Millisecond
	staleRetries    = 8
)

// negotiate sends a request and returns the peer's acceptance. It asks again after the rejections that this cures.
func (c *Conn) negotiate(ctx context.Context, s *setup) (driver.CMEvent, error) {
	mtu := min(c.path.Load().mtu, s.qp.Config().MTU)
	reply, err := c.ask(ctx, s, mtu, mtu < c.path.Load().mtu)
	for stale := 0; ; {
		var rejected *RejectError
		if !errors.As(err, &rejected) {
			return reply, err
		}
		note, _ := refusal.Parse(rejected.PrivateData)
		_, isMTU := ibta.EncodeMTU(int(note.MTU))
		switch reason := ibta.RejectReason(rejected.Reason); {
		case reason == ibta.RejectInvalidMTU && isMTU && int(note.MTU) < mtu:
			mtu = int(note.MTU)
		case reason == ibta.RejectStaleConnection && stale < staleRetries:
			// If the old connection is this process's own, its end has failed the queue pair.
			if !pause(ctx, firstStalePause<<stale) || checkFresh(ctx, s.qp) != nil {
				return reply, errors.Join(rejected, ctx.Err())
			}
			stale++
		default:
			return reply, err
		}
		if reply, err = c.ask(ctx, s, mtu, true); err != nil && !errors.Is(err, syscall.ECONNREFUSED) {
			return reply, fmt.Errorf("%w, when asking again after: %s", explain(err), rejected.Error())
		}
	}
}

// ask sends one request. To renew is to get a new identity and a path of that MTU first.
func (c *Conn) ask(ctx context.Context, s *setup, mtu int, renew bool) (driver.CMEvent, error) {
	if renew {
		if err := c.renew(ctx, s, mtu); err != nil {
			return driver.CMEvent{}, err
		}
	}
	if err := c.id.Connect(ctx, s.offer); err != nil {
		return driver.CMEvent{}, err
	}
	return await(ctx, c.id, driver.CMConnectResponse)
}

func (c *Conn) renew(ctx context.Context, s *setup, mtu int) error {
	if err := c.id.Renew(ctx, mtu); err != nil {
		return err
	}
	renewed, err := pathOf(ctx, c.id, c.path.Load().host)
	if err = cmp.Or(err, checkQP(renewed, s.qp, uverbs.RC)); err == nil {
		c.path.Store(renewed)
	}
	return err
}

// pause reports false if ctx ended first.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// refuseMTU rejects a request whose path has larger packets than the queue pair takes. The side that connects chooses
// the MTU, and the reply has no field to lower it.
func (r *Request) refuseMTU(ctx context.Context, most int) error {
	note := refusal.Note{Reason: ibta.RejectInvalidMTU, MTU: uint16(most)}
	_ = r.id.Reject(ctx, note.Marshal()) // Failing that, closing the identifier refuses it without the note.
	return fmt.Errorf("the peer asks for an MTU of %d, and the port or QPConfig.MTU allows %d; "+
		"a peer on goverbs asks again with that, and any other needs the MTU of its interface lowered (%w)",
		r.path.mtu, most, syscall.EMSGSIZE)
}
