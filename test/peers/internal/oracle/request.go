package oracle

import (
	"slices"

	"github.com/goverbs/goverbs/test/peers/internal/verbs"
	"github.com/goverbs/goverbs/uverbs"
)

const atomicSize = 8

// A Request is one for the C library, and the objects that uverbs needs to post it too.
type Request struct {
	verbs.Request
	ah     *uverbs.AH
	window *window
	bound  uverbs.Local
}

// Length is the sum of the request's buffers.
func (r *Request) Length() (n uint32) {
	for _, s := range r.SGEs {
		n += s.Len
	}
	return n
}

// batch makes up n requests that the QP can take.
func (t *Twin) batch(q *QP, n int) []Request {
	// A bind names the window's last key, so each window is in a batch once.
	windows := t.Perm(len(t.windows))
	signalled := slices.ContainsFunc(q.sends, func(s sent) bool { return s.signalled })
	batch := make([]Request, n)
	for i := range batch {
		r := &batch[i]
		r.ID, r.Opcode = t.Uint64(), Pick(t.Random, q.Transport.Opcodes)
		switch {
		case r.Opcode != verbs.Bind:
		case len(windows) == 0:
			r.Opcode = verbs.Send
		default:
			t.chooseBinding(r, &t.windows[windows[0]])
			windows = windows[1:]
		}
		t.chooseOperands(r, q)
		t.chooseFlags(r, q)
		t.chooseData(r, q)
		if !signalled && len(q.sends)+i+1 >= q.Config.SendDepth {
			r.Flags |= verbs.Signaled // or nothing would ever free a slot
		}
		signalled = signalled || r.Flags&verbs.Signaled != 0
	}
	t.cards.Amend(q, batch)
	return batch
}

func (t *Twin) chooseBinding(r *Request, w *window) {
	const tag = 0xff
	key := w.Theirs.RKey()
	r.window, r.RKey, r.Binding.MW = w, key&^tag|(key+1)&tag, w.Theirs
	if w.kind == uverbs.MWType1 && t.OneIn(4) {
		return // unbinds it
	}
	region, size := Pick(t.Random, t.regions), t.Between(1, RegionSize)
	offset := t.Between(0, RegionSize-size)
	rights := verbs.RemoteWrite | verbs.RemoteRead
	if t.Device.Limits.Atomics {
		rights |= verbs.RemoteAtomic
	}
	if w.kind == uverbs.MWType2 {
		rights |= verbs.ZeroBased
	}
	rights &= verbs.Access(t.Uint32())
	r.Binding = verbs.Binding{MW: w.Theirs, MR: region.Theirs, Offset: offset, Len: size, Access: rights}
	r.bound = region.Ours.Section(offset, size)
}

func (t *Twin) chooseOperands(r *Request, q *QP) {
	r.Imm, r.CompareAdd, r.Swap = t.Uint32(), t.Uint64(), t.Uint64()
	r.RemoteAddr = t.Uint64() >> 1
	if r.Opcode == verbs.FetchAdd || r.Opcode == verbs.CompareSwap {
		r.RemoteAddr &^= atomicSize - 1
	}
	if r.Opcode != verbs.Bind {
		r.RKey = t.Uint32()
	}
	if q.Transport.RemoteQPs != (Range{}) {
		ah := Pick(t.Random, t.ahs)
		r.AH, r.ah, r.RemoteQP = ah.Theirs, ah.Ours, uint32(t.within(q.Transport.RemoteQPs))
	}
	switch q.Type {
	case uverbs.UD, uverbs.SRD:
		r.QKey = t.Uint32()
	case uverbs.DCInitiator:
		r.DCKey = t.Uint64()
	case uverbs.XRCSend:
		r.RemoteSRQ = uint32(t.Between(1, 1<<24-1))
	default:
	}
}

// consumesReceive reports whether the peer gets a completion.
func consumesReceive(op verbs.Opcode) bool {
	return op == verbs.Send || op == verbs.SendImm || op == verbs.WriteImm || op == verbs.SendInvalidate
}

func (t *Twin) chooseFlags(r *Request, q *QP) {
	allowed := q.Transport.Flags
	if !consumesReceive(r.Opcode) {
		allowed &^= verbs.Solicited
	}
	if slices.Contains(q.Transport.Inline, r.Opcode) {
		allowed |= verbs.Inline
	}
	r.Flags = verbs.Flags(t.Uint32())&allowed | q.Transport.Always
}

func (t *Twin) chooseData(r *Request, q *QP) {
	length, limit := q.Transport.Length, q.Config.MaxSendSGE
	switch r.Opcode {
	case verbs.Bind, verbs.Invalidate:
		return
	case verbs.FetchAdd, verbs.CompareSwap:
		r.SGEs = []verbs.SGE{t.Section(atomicSize)}
		return
	case verbs.Read, verbs.Write, verbs.WriteImm:
		length.Most = RegionSize
		if most := q.Transport.RDMASGEs; most > 0 {
			length.Least, limit = max(length.Least, 1), min(limit, most)
		}
		if r.Opcode == verbs.Read {
			limit = min(limit, int(t.Device.Limits.ReadSGEs))
		}
	default:
	}
	if r.Flags&verbs.Inline != 0 {
		length.Most = q.Config.MaxInline
	}
	r.SGEs = t.sections(length, limit, q.Transport.EmptyBuffers)
}
