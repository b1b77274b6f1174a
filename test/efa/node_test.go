//go:build integration && linux

package efa

import (
	"context"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/internal/guest"
	"github.com/goverbs/goverbs/uverbs"
)

// What the model reports.
const (
	deviceName = "efa_0"
	mtu        = 8928
	maxRDMA    = 16 << 20
)

const memorySize = 256 << 10

// A node is one QP with a device context, a CQ and random memory of its own.
type node struct {
	t    *testing.T
	dev  *uverbs.Device
	pd   *uverbs.PD
	cq   *uverbs.CQ
	qp   *uverbs.QP
	mr   *uverbs.MR
	peer uverbs.Dest
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		require.NoError(t, err)
		return value
	}
}

func open(t *testing.T) *uverbs.Device {
	dev := must(uverbs.Open(deviceName))(t)
	t.Cleanup(func() { assert.NoError(t, dev.Close()) })
	return dev
}

// newNode leaves the QP in INIT.
func newNode(t *testing.T, cfg uverbs.QPConfig) *node {
	n := &node{t: t, dev: open(t)}
	n.pd = must(n.dev.AllocPD())(t)
	n.cq = must(n.dev.CreateCQ(uverbs.CQConfig{}))(t)
	cfg.SendCQ = n.cq
	n.qp = must(n.pd.CreateQP(cfg))(t)
	n.mr = n.alloc(memorySize)
	_, _ = rand.NewChaCha8([32]byte{byte(n.qp.Number())}).Read(n.mr.Bytes())
	return n
}

// alloc registers memory with every right that the device has.
func (n *node) alloc(size int) *uverbs.MR {
	access := uverbs.AccessLocalWrite
	if n.has(uverbs.FeatureRead) {
		access |= uverbs.AccessRemoteRead
	}
	if n.has(uverbs.FeatureWrite) {
		access |= uverbs.AccessRemoteWrite
	}
	return must(n.pd.Alloc(size, access))(n.t)
}

func (n *node) has(f uverbs.Features) bool { return n.dev.Features().Has(f) }

// lacks reports whether the device lacks a read or write, having checked that it then says so.
func (n *node) lacks(f uverbs.Features) bool {
	if n.has(f) {
		return false
	}
	require.ErrorIs(n.t, n.try(func(b uverbs.Batch) {
		if f == uverbs.FeatureRead {
			b.Read(0, uverbs.Remote{}, 0)
		} else {
			b.Write(0, uverbs.Remote{}, 0)
		}
	}), uverbs.ErrNotSupported)
	return true
}

func (n *node) aimAt(e uverbs.Endpoint) { n.peer = e.Dest(must(n.pd.CreateAH(e.Path()))(n.t)) }

func (n *node) endpoint() uverbs.Endpoint { return must(n.qp.Endpoint())(n.t) }

func newPair(t *testing.T, cfg uverbs.QPConfig) (a, b *node) {
	a, b = newNode(t, cfg), newNode(t, cfg)
	require.NoError(t, a.qp.Activate())
	require.NoError(t, b.qp.Activate())
	a.aimAt(b.endpoint())
	b.aimAt(a.endpoint())
	return a, b
}

var srd = uverbs.QPConfig{Type: uverbs.SRD}

// try posts one batch to the node's peer.
func (n *node) try(fill func(uverbs.Batch)) error {
	b := n.qp.Begin()
	b.To(n.peer)
	fill(b)
	return b.Commit()
}

func (n *node) post(fill func(uverbs.Batch)) {
	n.t.Helper()
	require.NoError(n.t, n.try(fill))
}

func (n *node) receive(id uint64, bufs ...uverbs.Local) {
	n.t.Helper()
	require.NoError(n.t, n.qp.PostRecv(id, bufs...))
}

// await returns the next count completions, whatever their status.
func (n *node) await(count int) []uverbs.Completion {
	n.t.Helper()
	ctx, cancel := context.WithTimeout(n.t.Context(), guest.Patience)
	defer cancel()
	cs := make([]uverbs.Completion, count)
	for got := 0; got < count; {
		got += must(n.cq.Wait(ctx, cs[got:]))(n.t)
	}
	return cs
}

// succeed is await for requests that must not fail.
func (n *node) succeed(count int) []uverbs.Completion {
	n.t.Helper()
	cs := n.await(count)
	for i := range cs {
		require.NoError(n.t, cs[i].Err())
	}
	return cs
}

func ids(cs []uverbs.Completion) (ids []uint64) {
	for i := range cs {
		ids = append(ids, cs[i].ID())
	}
	return ids
}

func upTo(n int) (ids []uint64) {
	for id := range uint64(n) {
		ids = append(ids, id)
	}
	return ids
}
