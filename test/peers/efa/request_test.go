package efa

import (
	"github.com/goverbs/goverbs/test/peers/internal/verbs"
	"github.com/goverbs/goverbs/uverbs"
)

// A request is work for a send queue, in neither library's terms.
type request struct {
	id       uint64
	op       verbs.Opcode
	spans    []span
	isInline bool
	imm      uint32

	handle    int
	qp, qkey  uint32
	remote    uint64
	remoteKey uint32
}

// A span is a part of the pair's memory.
type span struct{ offset, length int }

func (tr *trial) randomSpans(count, longest int) []span {
	spans := make([]span, count)
	for i := range spans {
		length := 1 + tr.random.IntN(longest)
		spans[i] = span{tr.random.IntN(memorySize - length + 1), length}
	}
	return spans
}

func (tr *trial) randomRequest(kind uverbs.QPType) request {
	random := tr.random
	tr.nextID += 2
	r := request{
		id: tr.nextID, op: []verbs.Opcode{verbs.Send, verbs.SendImm}[random.IntN(2)], imm: random.Uint32(),
		handle: random.IntN(handles), qp: uint32(random.IntN(1 << 16)), qkey: random.Uint32(),
		remote: random.Uint64() >> 1, remoteKey: random.Uint32(),
	}
	switch choice := random.IntN(3); {
	case choice == 0 && kind == uverbs.SRD:
		r.op, r.spans = verbs.Read, tr.randomSpans(1, memorySize)
	case choice == 1:
		pieces := 1 + random.IntN(3)
		r.isInline, r.spans = true, tr.randomSpans(pieces, inlineSize/pieces)
	default:
		r.spans = tr.randomSpans(random.IntN(sendSGEs+1), mtu/sendSGEs)
	}
	return r
}

func (p *pair) locals(spans []span) (locals []uverbs.Local) {
	for _, s := range spans {
		locals = append(locals, p.ours.mr.Section(s.offset, s.length))
	}
	return locals
}

func (p *pair) sges(spans []span) (sges []verbs.SGE) {
	for _, s := range spans {
		sges = append(sges, p.theirs.mr.SGE(s.offset, s.length))
	}
	return sges
}

func (p *pair) add(b uverbs.Batch, r request) {
	b.To(uverbs.Dest{AH: p.ours.ahs[r.handle], QP: r.qp, QKey: r.qkey})
	var data [][]byte
	for _, s := range r.spans {
		data = append(data, p.memory[s.offset:][:s.length])
	}
	switch {
	case r.op == verbs.Read:
		b.Read(r.id, uverbs.NewRemote(r.remote, memorySize, uverbs.RemoteKey(r.remoteKey)), 0, p.locals(r.spans)...)
	case r.op == verbs.Send && r.isInline:
		b.SendInline(r.id, 0, data...)
	case r.op == verbs.Send:
		b.Send(r.id, 0, p.locals(r.spans)...)
	case r.isInline:
		b.SendImmInline(r.id, r.imm, 0, data...)
	default:
		b.SendImm(r.id, r.imm, 0, p.locals(r.spans)...)
	}
}

func (p *pair) forLibefa(r request) verbs.Request {
	flags := verbs.Signaled
	if r.isInline || len(r.spans) == 0 {
		flags |= verbs.Inline
	}
	return verbs.Request{
		ID: r.id, Opcode: r.op, Flags: flags, SGEs: p.sges(r.spans), Imm: r.imm,
		AH: p.theirs.ahs[r.handle], RemoteQP: r.qp, QKey: r.qkey, RemoteAddr: r.remote, RKey: r.remoteKey,
	}
}
