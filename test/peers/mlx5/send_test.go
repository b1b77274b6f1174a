package mlx5

import (
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/goverbs/goverbs/test/peers/internal/pretend"
	"github.com/goverbs/goverbs/test/peers/internal/verbs"
	"github.com/goverbs/goverbs/uverbs"
)

const (
	maxBatch       = 8
	linkHeaderSize = 18
	minTSOHeader   = 54 // Ethernet, IPv4 and TCP
	atomicSize     = 8
)

// A request is one for libmlx5, and the objects that uverbs needs to post it too.
type request struct {
	verbs.Request
	ah     *uverbs.AH
	window *window
	bound  uverbs.Local
}

func (r *request) length() (n uint32) {
	for _, s := range r.SGEs {
		n += s.Len
	}
	return n
}

// batch makes up n requests that the QP can take.
func (t *twin) batch(q *twinQP, n int) []request {
	// A bind names the window's last key, so each window is in a batch once.
	windows := t.rng.Perm(len(t.windows))
	signalled := slices.ContainsFunc(q.sends, func(s sent) bool { return s.signalled })
	batch := make([]request, n)
	for i := range batch {
		r := &batch[i]
		r.ID, r.Opcode = t.rng.Uint64(), pick(t, transports[q.QPType].opcodes)
		switch {
		case r.Opcode == verbs.TSO && (i > 0 || q.maxTSOHeader() < minTSOHeader):
			r.Opcode = verbs.Send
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
		if !signalled && len(q.sends)+i+1 >= q.config.SendDepth {
			r.Flags |= verbs.Signaled // or nothing would ever free a slot
		}
		signalled = signalled || r.Flags&verbs.Signaled != 0
	}
	return batch
}

// maxTSOHeader returns the longest header with which libmlx5 gets the first
// request of a batch right. After a header that wraps around the ring, it puts
// the buffers 32 bytes too far on. Later in a batch, it may also skip as much
// payload as the frame before had inline header.
func (q *twinQP) maxTSOHeader() int {
	const headerOffset = 30
	d := q.device.theirs
	start := int(d.sendCounter()) * blockSize % len(d.sendRing)
	return min(q.config.MaxTSOHeader, len(d.sendRing)-start-headerOffset)
}

func (t *twin) chooseBinding(r *request, w *window) {
	const tag = 0xff
	key := w.theirs.RKey()
	r.window, r.RKey, r.Binding.MW = w, key&^tag|(key+1)&tag, w.theirs
	if w.kind == uverbs.MWType1 && t.oneIn(4) {
		return // unbinds it
	}
	region, size := pick(t, t.regions), t.between(1, regionSize)
	offset := t.between(0, regionSize-size)
	rights := verbs.RemoteWrite | verbs.RemoteRead | verbs.RemoteAtomic
	if w.kind == uverbs.MWType2 {
		rights |= verbs.ZeroBased
	}
	r.Binding = verbs.Binding{MW: w.theirs, MR: region.theirs, Offset: offset, Len: size, Access: verbs.Access(t.rng.Uint32()) & rights}
	r.bound = region.ours.Section(offset, size)
}

func (t *twin) chooseOperands(r *request, q *twinQP) {
	r.Imm, r.CompareAdd, r.Swap = t.rng.Uint32(), t.rng.Uint64(), t.rng.Uint64()
	if r.RemoteAddr = t.rng.Uint64() >> 1; r.Opcode == verbs.FetchAdd || r.Opcode == verbs.CompareSwap {
		r.RemoteAddr &^= atomicSize - 1
	}
	if r.Opcode != verbs.Bind {
		r.RKey = t.rng.Uint32()
	}
	switch q.QPType {
	case uverbs.UD, uverbs.DCInitiator:
		ah := pick(t, t.ahs)
		r.AH, r.ah, r.RemoteQP = ah.theirs, ah.ours, uint32(t.between(2, 1<<24-2))
		if q.QPType == uverbs.UD {
			r.QKey = t.rng.Uint32()
		} else {
			r.DCKey = t.rng.Uint64()
		}
	case uverbs.XRCSend:
		r.RemoteSRQ = uint32(t.between(1, 1<<24-1))
	default:
	}
	if r.Opcode == verbs.TSO {
		header := t.section(t.between(minTSOHeader, q.maxTSOHeader()))
		r.Header, r.MSS = pretend.Memory(header.Addr, int(header.Len)), uint16(t.between(1, 9000))
	}
}

func carriesData(op verbs.Opcode) bool {
	return op == verbs.Send || op == verbs.Write || op == verbs.SendImm || op == verbs.WriteImm || op == verbs.SendInvalidate
}

func takesInline(op verbs.Opcode) bool { return carriesData(op) && op != verbs.SendInvalidate }

func (t *twin) chooseFlags(r *request, q *twinQP) {
	allowed := verbs.Signaled
	switch q.QPType {
	case uverbs.RC, uverbs.XRCSend, uverbs.DCInitiator:
		allowed |= verbs.Fence
	case uverbs.RawPacket:
		allowed |= verbs.Checksum
	default:
	}
	if carriesData(r.Opcode) && r.Opcode != verbs.Write && q.QPType != uverbs.RawPacket {
		allowed |= verbs.Solicited
	}
	if takesInline(r.Opcode) {
		allowed |= verbs.Inline
	}
	r.Flags = verbs.Flags(t.rng.Uint32()) & allowed
	if r.Opcode == verbs.TSO {
		r.Flags |= verbs.Checksum // which SendTSO implies
	}
}

func (t *twin) chooseData(r *request, q *twinQP) {
	least, most := 0, regionSize
	if q.QPType == uverbs.UD {
		most = 4096
	}
	if r.Flags&verbs.Inline != 0 {
		most = q.config.MaxInline
	}
	if q.QPType == uverbs.RawPacket {
		least = linkHeaderSize
	}
	switch r.Opcode {
	case verbs.Bind, verbs.Invalidate:
	case verbs.FetchAdd, verbs.CompareSwap:
		r.SGEs = []verbs.SGE{t.section(atomicSize)}
	default:
		r.SGEs = t.sections(least, most, q.config.MaxSendSGE, q.QPType != uverbs.RawPacket)
	}
}

// sections splits least to most bytes over at most limit ranges. Short messages
// and single ranges, which have paths of their own, come often.
func (t *twin) sections(least, most, limit int, allowEmpty bool) []verbs.SGE {
	if t.oneIn(2) {
		most = min(most, 80)
	}
	if t.oneIn(2) {
		limit = 1
	}
	var sges []verbs.SGE
	for left, n := t.between(least, most), t.between(1, limit); n > 0 && left > 0; n-- {
		size := left
		switch {
		case n == 1:
		case allowEmpty && t.oneIn(8):
			size = 0
		default:
			size = t.between(1, max(left/t.between(1, 8), 1))
		}
		sges, left = append(sges, t.section(size)), left-size
	}
	return sges
}

var ourFlags = map[verbs.Flags]uverbs.Flags{verbs.Solicited: uverbs.Solicited, verbs.Fence: uverbs.Fence, verbs.Checksum: uverbs.Checksum}

// build opens a batch of ours and adds the requests to it.
func (t *twin) build(q *twinQP, batch []request) uverbs.Batch {
	b := q.ours.Begin()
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
		remote := uverbs.NewRemote(r.RemoteAddr, int(r.length()), uverbs.RemoteKey(r.RKey))
		if r.Flags&verbs.Inline != 0 {
			addInline(b, r, remote, flags)
		} else {
			addBuffered(b, r, remote, flags, t.locals(r.SGEs))
		}
	}
	return b
}

func addInline(b uverbs.Batch, r *request, remote uverbs.Remote, flags uverbs.Flags) {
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

func addBuffered(b uverbs.Batch, r *request, remote uverbs.Remote, flags uverbs.Flags, bufs []uverbs.Local) {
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
		b.Bind(r.ID, r.window.ours, r.bound, uverbs.Access(r.Binding.Access), flags)
	case verbs.Invalidate:
		b.Invalidate(r.ID, uverbs.RemoteKey(r.Imm), flags)
	case verbs.TSO:
		b.SendTSO(r.ID, r.Header, int(r.MSS), flags, bufs...)
	}
}

func (q *twinQP) postTheirs(batch []request) error {
	theirs := make([]verbs.Request, len(batch))
	for i, r := range batch {
		theirs[i] = r.Request
	}
	if q.QPType == uverbs.DCInitiator { // which ibv_post_send cannot address
		return q.theirs.Build(theirs...)
	}
	return q.theirs.Post(theirs...)
}

// send posts a batch with both libraries, or finds both full.
func (t *twin) send(q *twinQP) error {
	room := q.config.SendDepth - len(q.sends)
	if room == 0 && q.QPType == uverbs.DCInitiator {
		return t.abandon(q) // on a full queue, the ibv_wr functions spoil its newest WQE
	}
	size := 1
	if room > 0 && t.oneIn(2) {
		size = t.between(1, min(room, maxBatch))
	}
	batch, start := t.batch(q, size), q.device.theirs.sendCounter()
	poison := t.poison(q)
	theirs, ours := q.postTheirs(batch), t.build(q, batch).Commit()
	if room == 0 {
		t.tally.note(fullSendQueue)
		return errors.Join(bothFull(theirs, ours), t.compareSends(q, start, poison))
	}
	if err := errors.Join(theirs, ours); err != nil {
		return fmt.Errorf("%w\nfrom %+v", err, batch)
	}
	for _, r := range batch {
		q.sends, q.unfetched = append(q.sends, sent{r.ID, r.Flags&verbs.Signaled != 0}), append(q.unfetched, r.length())
		q.owesFence = r.Opcode == verbs.Bind || r.Opcode == verbs.Invalidate
		if r.window != nil {
			r.window.theirs.SetRKey(r.RKey)
		}
		t.tally.request(form{q.QPType, r.Opcode, r.Flags&verbs.Inline != 0})
	}
	if err := t.compareSends(q, start, poison); err != nil {
		return fmt.Errorf("%w\nafter %+v", err, batch)
	}
	return nil
}

func bothFull(theirs, ours error) error {
	if !errors.Is(theirs, syscall.ENOMEM) || !errors.Is(ours, uverbs.ErrQueueFull) {
		return errors.Join(errors.New("a full queue was not refused by both"), theirs, ours)
	}
	return nil
}

// abandon builds a batch of ours that is aborted, or too long to be posted.
// Neither may leave a trace that the device sees, now or in later requests.
func (t *twin) abandon(q *twinQP) error {
	room := q.config.SendDepth - len(q.sends)
	if room > 0 && t.oneIn(2) {
		t.build(q, t.batch(q, t.between(1, room))).Abort()
	} else if err := t.build(q, t.batch(q, room+1)).Commit(); !errors.Is(err, uverbs.ErrQueueFull) {
		return errors.Join(errors.New("a batch that does not fit was not refused"), err)
	}
	t.tally.note(abandonedBatch)
	if err := t.compareDoorbells(q, 0); err != nil {
		return err
	}
	return t.compareSends(q, q.device.theirs.sendCounter(), t.poison(q))
}
