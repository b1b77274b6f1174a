package oracle

import (
	"github.com/goverbs/goverbs/test/peers/internal/pretend"
	"github.com/goverbs/goverbs/test/peers/internal/verbs"
	"github.com/goverbs/goverbs/uverbs"
)

var ourFlags = map[verbs.Flags]uverbs.Flags{
	verbs.Solicited: uverbs.Solicited, verbs.Fence: uverbs.Fence, verbs.Checksum: uverbs.Checksum,
}

// build opens a batch of ours and adds the requests to it.
func (t *Twin) build(q *QP, batch []Request) uverbs.Batch {
	b := q.Ours.Begin()
	for i := range batch {
		r := &batch[i]
		var flags uverbs.Flags
		for theirs, ours := range ourFlags {
			if r.Flags&theirs != 0 {
				flags |= ours
			}
		}
		if r.Flags&verbs.Signaled == 0 {
			flags |= uverbs.Unsignaled
		}
		if r.ah != nil || r.RemoteSRQ != 0 {
			b.To(uverbs.Dest{AH: r.ah, QP: r.RemoteQP, QKey: r.QKey, DCKey: r.DCKey, SRQ: r.RemoteSRQ})
		}
		remote := uverbs.NewRemote(r.RemoteAddr, int(r.Length()), uverbs.RemoteKey(r.RKey))
		if r.Flags&verbs.Inline != 0 {
			addInline(b, r, remote, flags)
		} else {
			addBuffered(b, r, remote, flags, t.locals(r.SGEs))
		}
	}
	return b
}

func addInline(b uverbs.Batch, r *Request, remote uverbs.Remote, flags uverbs.Flags) {
	data := make([][]byte, len(r.SGEs))
	for i, s := range r.SGEs {
		data[i] = pretend.Memory(s.Addr, int(s.Len))
	}
	switch r.Opcode {
	case verbs.Send:
		b.SendInline(r.ID, flags, data...)
	case verbs.SendImm:
		b.SendImmInline(r.ID, r.Imm, flags, data...)
	case verbs.Write:
		b.WriteInline(r.ID, remote, flags, data...)
	case verbs.WriteImm:
		b.WriteImmInline(r.ID, remote, r.Imm, flags, data...)
	default:
		panic("no inline form")
	}
}

func addBuffered(b uverbs.Batch, r *Request, remote uverbs.Remote, flags uverbs.Flags, bufs []uverbs.Local) {
	switch r.Opcode {
	case verbs.Send:
		b.Send(r.ID, flags, bufs...)
	case verbs.SendImm:
		b.SendImm(r.ID, r.Imm, flags, bufs...)
	case verbs.SendInvalidate:
		b.SendInvalidate(r.ID, uverbs.RemoteKey(r.Imm), flags, bufs...)
	case verbs.Write:
		b.Write(r.ID, remote, flags, bufs...)
	case verbs.WriteImm:
		b.WriteImm(r.ID, remote, r.Imm, flags, bufs...)
	case verbs.Read:
		b.Read(r.ID, remote, flags, bufs...)
	case verbs.FetchAdd:
		b.FetchAdd(r.ID, remote, r.CompareAdd, flags, bufs[0])
	case verbs.CompareSwap:
		b.CompareSwap(r.ID, remote, r.CompareAdd, r.Swap, flags, bufs[0])
	case verbs.Bind:
		b.Bind(r.ID, r.window.Ours, r.bound, uverbs.Access(r.Binding.Access), flags)
	case verbs.Invalidate:
		b.Invalidate(r.ID, uverbs.RemoteKey(r.Imm), flags)
	case verbs.TSO:
		b.SendTSO(r.ID, r.Header, int(r.MSS), flags, bufs...)
	}
}
