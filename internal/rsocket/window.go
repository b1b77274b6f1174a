package rsocket

// inbound is the flow control of what the peer sends. Its byte counts run from
// the start of the stream: consumed <= received <= offered.
type inbound struct {
	ring                        []byte
	consumed, received, offered uint64
	seq, limit                  uint16 // data messages seen, and allowed
}

func (in *inbound) segment() uint64 { return uint64(len(in.ring) / segments) }

// arrive accounts for a data message that claims n bytes and wrote length.
func (in *inbound) arrive(n, length uint32) error {
	switch room := in.offered - in.received; {
	case n == 0 || n != length:
		return violation("data message claims %d bytes and carries %d", n, length)
	case uint64(n) > room:
		return violation("data message of %d bytes overruns the %d offered", n, room)
	case in.seq == in.limit:
		return violation("data message sent without a credit")
	}
	in.seq++
	in.received += uint64(n)
	return nil
}

// unread returns the next contiguous run of bytes not yet consumed.
func (in *inbound) unread() []byte {
	size := uint64(len(in.ring))
	start := in.consumed % size
	end := min(size, start+in.received-in.consumed)
	return in.ring[start:end:end]
}

func (in *inbound) canOffer() bool {
	return in.offered+in.segment() <= in.consumed+uint64(len(in.ring))
}

func (in *inbound) lowOnCredits() bool { return in.limit-in.seq <= credits/2 }

// outbound is what the peer lets this side send.
type outbound struct {
	offers     [segments]Buffer // what is left of each; empty once filled
	fill, next int              // the offer being filled, and the next to come
	seq, limit uint16           // data messages sent, and allowed
	maxCredits uint16
	reserve    uint16 // credits that data must leave
	maxMessage uint32
}

// grant takes a new limit. It is absolute and wraps, so it is judged by the
// credits it leaves: no fewer than now, no more than at the start.
func (out *outbound) grant(limit uint16) error {
	have, got := out.limit-out.seq, limit-out.seq
	if got < have || got > out.maxCredits {
		return violation("grant leaves %d credits, want %d to %d", got, have, out.maxCredits)
	}
	out.limit = limit
	return nil
}

func (out *outbound) offer(b Buffer) error {
	if out.offers[out.next].Length != 0 {
		return violation("buffer offered in place of one that is still in use")
	}
	if err := b.check("offered buffer"); err != nil {
		return err
	}
	out.offers[out.next] = b
	out.next = (out.next + 1) % segments
	return nil
}

// room returns the most bytes that the next data message may carry.
func (out *outbound) room() int {
	if out.limit-out.seq <= out.reserve {
		return 0
	}
	return int(min(out.offers[out.fill].Length, out.maxMessage))
}

// take spends a credit and n bytes of room, and returns where they go.
func (out *outbound) take(n int) Buffer {
	b := &out.offers[out.fill]
	to := Buffer{Addr: b.Addr, Key: b.Key, Length: uint32(n)}
	b.Addr += uint64(n)
	b.Length -= uint32(n)
	if b.Length == 0 {
		out.fill = (out.fill + 1) % segments
	}
	out.seq++
	return to
}

// Send queue slots that each kind of write must leave free. Grants get through
// when data has filled the queue. The last two slots are for the shutdown and
// the disconnect, which never wait.
const (
	spareAfterControl = 2
	spareAfterData    = spareAfterControl + 4
)

// signalShare makes a write signalled once 1/signalShare of the queue or of
// the ring has gone out unsignalled. Each completion may cost a wake-up.
const signalShare = 4

// backlog tracks the writes that the peer has not yet acknowledged, and the
// part of the send ring that they hold. Work IDs count from 1.
type backlog struct {
	ring                    []byte
	head, tail              uint64 // ring bytes taken, and released
	posted, signalled, done uint64 // the latest ID of each
	signalledHead           uint64
	heads                   [SendDepth + 1]uint64 // head after each write
}

func (b *backlog) slots() int { return SendDepth - int(b.posted-b.done) }
func (b *backlog) free() int  { return len(b.ring) - int(b.head-b.tail) }
func (b *backlog) offset() int {
	return int(b.head % uint64(len(b.ring)))
}
func (b *backlog) untilWrap() int { return len(b.ring) - b.offset() }

// makeRoom reports whether n contiguous bytes are free at the head. It gives
// up the end of the ring if that is too short.
func (b *backlog) makeRoom(n int) bool {
	gap := b.untilWrap()
	switch {
	case n <= gap:
		return n <= b.free()
	case b.head == b.tail:
		b.tail += uint64(gap)
	case gap+n > b.free():
		return false
	}
	b.head += uint64(gap)
	return true
}

// add numbers a write, whose ring bytes head already counts, and decides
// whether it is signalled.
func (b *backlog) add(w *Work) {
	b.posted++
	b.heads[b.posted%uint64(len(b.heads))] = b.head
	w.ID = b.posted
	w.Signal = w.Signal || b.posted-b.signalled >= SendDepth/signalShare ||
		b.head-b.signalledHead >= uint64(len(b.ring)/signalShare)
	if w.Signal {
		b.signalled, b.signalledHead = b.posted, b.head
	}
}

// complete releases write id and all before it.
func (b *backlog) complete(id uint64) {
	b.done = id
	b.tail = max(b.tail, b.heads[id%uint64(len(b.heads))])
}
