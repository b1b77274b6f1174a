package conformance

import (
	"encoding/binary"
	"os"
	"path/filepath"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

func xrcTests() []test {
	const xrc = uverbs.FeatureXRC
	return []test{
		on(xrc, "ChoosesTheSRQ", xrcChoosesTheSRQ),
		on(xrc, "RDMA", xrcRDMA),
		on(xrc, "SharedDomain", xrcSharedDomain),
		on(xrc, "OtherDomain", xrcOtherDomain),
		on(xrc, "Lifetimes", xrcLifetimes),
	}
}

// An xrcMailbox is an SRQ of a domain.
type xrcMailbox struct {
	*rig.Host
	srq *uverbs.SRQ
	cq  *uverbs.CQ
}

func openMailbox(e *env, h *rig.Host, domain *uverbs.XRCDomain) xrcMailbox {
	e.Helper()
	cq := h.CQ(uverbs.CQConfig{})
	return xrcMailbox{h, rig.Must(h.PD.CreateSRQ(uverbs.SRQConfig{Depth: 4, Domain: domain, CQ: cq}))(e), cq}
}

// xrcConnect connects a sender on e.a to a new QP in a domain of e.b.
func xrcConnect(e *env, domain *uverbs.XRCDomain) (sender *rig.End, target *uverbs.QP) {
	e.Helper()
	sender = e.a.End(uverbs.QPConfig{Type: uverbs.XRCSend})
	target = rig.Must(domain.CreateQP(uverbs.QPConfig{Source: e.b.Source}))(e)
	require.NoError(e, sender.QP.Connect(rig.Must(target.Endpoint())(e), uverbs.ConnectOptions{}))
	require.NoError(e, target.Connect(sender.Endpoint(), uverbs.ConnectOptions{}))
	return sender, target
}

// deliver passes a message to the mailbox, through the target of that number.
func (m xrcMailbox) deliver(e *env, sender *rig.End, target uint32, id uint64) {
	e.Helper()
	message, inbox := sender.Filled(id, 3000, 0), m.Alloc(3000, 0)
	require.NoError(e, m.srq.PostRecv(id, inbox.Local()))
	sender.Do(func(b uverbs.Batch) {
		b.To(uverbs.Dest{SRQ: m.srq.Number()})
		b.SendImm(1, uint32(id), 0, message.Local())
	})
	c := rig.Succeeded(e, m.cq, 1)[0]
	imm, _ := c.Imm()
	require.Equal(e, []any{id, target, uint32(id), 3000}, []any{c.ID(), c.QP(), imm, c.Len()})
	rig.Same(e, message.Bytes(), inbox.Bytes())
}

func xrcChoosesTheSRQ(e *env) {
	domain := rig.Must(e.b.Dev.OpenXRCDomain(nil))(e)
	sender, target := xrcConnect(e, domain)
	boxes := []xrcMailbox{openMailbox(e, e.b, domain), openMailbox(e, e.b.WithNewPD(), domain)}
	for id := range uint64(20) { // more than each SRQ holds
		boxes[id%2].deliver(e, sender, target.Number(), id)
	}
	rig.Quiet(e, boxes[0].cq, boxes[1].cq)
	rig.Refused(e, sender.Try(func(b uverbs.Batch) { b.Send(1, 0) }), uverbs.ErrInvalid, "To")
}

func xrcRDMA(e *env) {
	domain := rig.Must(e.b.Dev.OpenXRCDomain(nil))(e)
	sender, _ := xrcConnect(e, domain)
	requireOneSided(e, sender, uverbs.Dest{SRQ: openMailbox(e, e.b, domain).srq.Number()})
}

// requireOneSided writes, reads and adds to memory of e.b, through a destination.
func requireOneSided(e *env, x *rig.End, dest uverbs.Dest) {
	e.Helper()
	const size = 5000
	access := remoteAccess
	if e.has(uverbs.FeatureAtomics) {
		access |= uverbs.AccessRemoteAtomic
	}
	from, far, back := x.Filled(1, size, 0), e.b.Alloc(size, access), x.Alloc(size, 0)
	x.Do(func(b uverbs.Batch) {
		b.To(dest)
		b.Write(1, far.Remote(), uverbs.Unsignaled, from.Local())
		b.Read(2, far.Remote(), 0, back.Section(0, 1), back.Section(1, size-1))
	})
	rig.Same(e, from.Bytes(), far.Bytes())
	rig.Same(e, from.Bytes(), back.Bytes())
	if !e.has(uverbs.FeatureAtomics) {
		return
	}
	word := binary.NativeEndian.Uint64
	before := word(far.Bytes())
	x.Do(func(b uverbs.Batch) {
		b.To(dest)
		b.FetchAdd(3, far.Remote(), 5, uverbs.Unsignaled, back.Section(8, 8))
		b.CompareSwap(4, far.Remote(), before+5, 77, uverbs.Fence, back.Section(16, 8))
	})
	require.Equal(e, []uint64{before, before + 5, 77},
		[]uint64{word(back.Bytes()[8:]), word(back.Bytes()[16:]), word(far.Bytes())})
}

// To the kernel, a device that is opened again is as good as another process.
func xrcSharedDomain(e *env) {
	name := filepath.Join(e.TempDir(), "domain")
	join := func(h *rig.Host) *uverbs.XRCDomain {
		file := rig.Must(os.OpenFile(name, os.O_CREATE, 0o600))(e)
		defer file.Close()
		return rig.Must(h.Dev.OpenXRCDomain(file))(e)
	}
	other := rig.OpenOn(e, e.b.Dev.Host(), e.target.Peer, e.b.Source)
	sender, target := xrcConnect(e, join(e.b))
	domain, number := join(other), target.Number()
	box := openMailbox(e, other, domain)
	box.deliver(e, sender, number, 1)

	rig.Refused(e, rig.Err(domain.OpenQP(number^1<<23)), uverbs.ErrInvalid, "no QP")
	shared := rig.Must(domain.OpenQP(number))(e)
	require.NoError(e, e.b.Dev.Close())
	box.deliver(e, sender, number, 2)
	require.Equal(e, number, shared.Number())
	require.NoError(e, shared.Close())
}

func xrcOtherDomain(e *env) {
	sender, _ := xrcConnect(e, rig.Must(e.b.Dev.OpenXRCDomain(nil))(e))
	box := openMailbox(e, e.b, rig.Must(e.b.Dev.OpenXRCDomain(nil))(e))
	inbox := box.Alloc(8, 0)
	require.NoError(e, box.srq.PostRecv(1, inbox.Local()))
	sender.Post(func(b uverbs.Batch) {
		b.To(uverbs.Dest{SRQ: box.srq.Number()})
		b.SendInline(2, 0, []byte("stranger"))
	})
	sender.Failed(2, uverbs.OpSend, uverbs.StatusRemoteInvalidRequest, uverbs.StatusRemoteAccess)
	rig.Quiet(e, box.cq)
	require.NoError(e, box.srq.Close()) // Until then the buffer is the device's.
	rig.Untouched(e, inbox.Bytes())
}

func xrcLifetimes(e *env) {
	domain := rig.Must(e.b.Dev.OpenXRCDomain(nil))(e)
	sender, target := xrcConnect(e, domain)
	box := openMailbox(e, e.b, domain)
	rig.Refused(e, domain.Close(), uverbs.ErrBusy, target.String())
	rig.Refused(e, box.cq.Close(), uverbs.ErrBusy, box.srq.String())

	// A receive that had ended is still reported after its SRQ is closed.
	require.NoError(e, box.srq.PostRecv(1))
	sender.Do(func(b uverbs.Batch) {
		b.To(uverbs.Dest{SRQ: box.srq.Number()})
		b.Send(2, 0)
	})
	require.NoError(e, box.srq.Close())
	require.Equal(e, []uint64{1}, rig.IDs(rig.Succeeded(e, box.cq, 1)))
	rig.Quiet(e, box.cq)
	require.NoError(e, target.Close())
	require.NoError(e, domain.Close())
}
