package bench

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"net"

	"github.com/goverbs/goverbs/cmd/goverbs/internal/peering"
	"github.com/goverbs/goverbs/uverbs"
)

// Run plays one side, and calls report with each result. A server takes all of
// the plan but its operation from the client.
func Run(ctx context.Context, o peering.Options, plan Plan, listening func(), report func(Result) error) (err error) {
	conn, err := o.Meet(ctx, listening)
	if err != nil {
		return err
	}
	defer conn.Close()
	r := &rig{Options: o, Plan: plan, conn: conn, control: newControl(conn), report: report}
	if o.IsClient() {
		err = r.drive(ctx)
	} else {
		err = r.serve(ctx)
	}
	r.control.tell(err)
	if r.side != nil {
		err = errors.Join(err, r.side.Close())
	}
	return err
}

// rig is one side of a run. All requests use the start of one buffer.
type rig struct {
	peering.Options
	Plan
	conn    net.Conn
	control *control
	report  func(Result) error

	side   *peering.Side
	mr     *uverbs.MR
	reaper *peering.Reaper
	links  []*peering.Link
}

// build makes the memory and the QPs.
func (r *rig) build(access uverbs.Access, qp uverbs.QPConfig) (endpoints []uverbs.Endpoint, err error) {
	if r.mr, err = r.side.Alloc(r.largest(), access); err != nil {
		return nil, err
	}
	if r.Op != Atomic { // each side its own bytes, so that the proof shows that they moved
		for i, b := 0, r.mr.Bytes(); i < len(b); i++ {
			b[i] = byte(rand.Uint32())
		}
	}
	qp.Type, qp.MTU, qp.MaxSendSGE = r.side.ReliableType(), r.MTU, 1
	depth := r.QPs * max(qp.SendDepth, qp.RecvDepth)
	if qp.SendCQ, err = r.side.Device.CreateCQ(uverbs.CQConfig{Depth: depth}); err != nil {
		return nil, fmt.Errorf("for %d QPs (-q) of depth %d (-t): %w", r.QPs, r.Depth, err)
	}
	r.reaper = peering.NewReaper(qp.SendCQ, r.Events)
	for range r.QPs {
		link, err := r.side.NewLink(qp)
		if err != nil {
			return nil, err
		}
		e, err := link.Endpoint()
		if err != nil {
			return nil, err
		}
		r.links, endpoints = append(r.links, link), append(endpoints, e)
	}
	return endpoints, nil
}

func (r *rig) connect(peers []uverbs.Endpoint) error {
	for i, link := range r.links {
		if err := link.Connect(peers[i]); err != nil {
			return err
		}
	}
	return nil
}

// proof sums up the buffer: the count of atomic additions, or else a checksum.
func (r *rig) proof() uint64 {
	if r.Op == Atomic {
		return binary.NativeEndian.Uint64(r.mr.Bytes())
	}
	return uint64(crc32.ChecksumIEEE(r.mr.Bytes()))
}
