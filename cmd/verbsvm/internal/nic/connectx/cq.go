package connectx

import (
	"time"

	"github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/engine"
)

// A cqe is a completion queue entry.
type cqe [entrySize]byte

// Offsets in a CQE.
const (
	cqeLID       = 22
	cqeSource    = 24 // flags, then the sender's QP number
	cqeChecksums = 28
	cqeHeaders   = 29
	cqeVLAN      = 30
	cqeIndex     = 32 // user index, or SRQ number
	cqeImmediate = 36
	cqeLength    = 44
	cqeTimestamp = 48
	cqeSyndrome  = 55
	cqeQP        = 56 // a send's opcode, then the QP number or a frame's flow tag
	cqeCounter   = 60
	cqeKind      = 63 // in the upper half, with the owner in the lowest bit
)

// A completion is the kind of a CQE.
type completion byte

const (
	completionSend           completion = 0
	completionWriteImmediate completion = 1
	completionReceive        completion = 2
	completionImmediate      completion = 3
	completionInvalidate     completion = 4
	completionResize         completion = 5
	completionSendError      completion = 13
	completionReceiveError   completion = 14
)

// A syndrome is the outcome of a work request.
type syndrome byte

const (
	success          syndrome = 0x00
	errLength        syndrome = 0x01
	errOperation     syndrome = 0x02
	errProtection    syndrome = 0x04
	errFlushed       syndrome = 0x05
	errBind          syndrome = 0x06
	errRemoteRequest syndrome = 0x12
	errRemoteAccess  syndrome = 0x13
	errRemoteOp      syndrome = 0x14
	errNoAnswer      syndrome = 0x15
	errNotReady      syndrome = 0x16
)

var syndromes = map[engine.Status]syndrome{
	engine.Success:              success,
	engine.LocalLengthError:     errLength,
	engine.LocalOperationError:  errOperation,
	engine.LocalProtectionError: errProtection,
	engine.Flushed:              errFlushed,
	engine.BindError:            errBind,
	engine.RemoteInvalidRequest: errRemoteRequest,
	engine.RemoteAccessError:    errRemoteAccess,
	engine.RemoteOperationError: errRemoteOp,
	engine.RetryExceeded:        errNoAnswer,
	engine.RNRRetryExceeded:     errNotReady,
}

func (e *cqe) kind() completion        { return completion(e[cqeKind] >> 4) }
func (e *cqe) setKind(kind completion) { e[cqeKind] = byte(kind) << 4 }
func (e *cqe) failed() bool            { return e.kind() >= completionSendError }

type cq struct {
	ring
	number, eq, uar uint32
	record          uint64 // the consumer index, then the last arm request
	ignoreOverrun   bool
	overrun         bool

	armed, solicitedOnly bool
	solicited            uint32 // produced, as of the last solicited entry
	events               uint32 // its low bits are the next arm's sequence number

	period         time.Duration
	maxCount, held uint32 // held entries wait for a moderated event
}

func cqRing(in record) (ring, bool) {
	return newRing(in, entrySize<<min(in.from(cmdContext).get(cqEntrySize), 1))
}

func (d *Device) createCQ(in, out record) status {
	ctx := in.from(cmdContext)
	r, ok := cqRing(in)
	if !ok {
		return statusBadParam
	}
	c := &cq{
		ring: r, eq: ctx.get(cqEQ), uar: ctx.get(queueUAR),
		record: ctx.get64(cqRecord), ignoreOverrun: ctx.is(cqIgnoreOverrun),
		period: time.Duration(ctx.get(cqPeriod)) * time.Microsecond, maxCount: ctx.get(cqMaxCount),
	}
	result := d.cqs.create(c, out)
	c.number = out.get(cmdNumber)
	return result
}

func (d *Device) modifyCQ(c *cq, in, _ record) status {
	const resize = 1
	if in.get(cmdModifier) == resize {
		return d.resizeCQ(c, in)
	}
	ctx := in.from(cmdContext)
	if in.is(cqModifyPeriod) {
		c.period = time.Duration(ctx.get(cqPeriod)) * time.Microsecond
	}
	if in.is(cqModifyCount) {
		c.maxCount = ctx.get(cqMaxCount)
	}
	d.stats.ModerationCount, d.stats.ModerationMicroseconds = c.maxCount, uint32(c.period.Microseconds())
	return statusOK
}

// resizeCQ ends the old ring with a marker, and counts on in the new one.
// Software moves the entries that it has not read.
func (d *Device) resizeCQ(c *cq, in record) status {
	next, ok := cqRing(in)
	if !ok {
		return statusBadParam
	}
	if c.overrun || d.unread(c) >= min(c.size(), next.size()) {
		return statusCQTooFull
	}
	var marker cqe
	marker.setKind(completionResize)
	d.produce(&c.ring, (*[entrySize]byte)(&marker))
	next.produced = c.produced
	c.ring = next
	return statusOK
}

// unread returns how many entries software has yet to give back.
func (d *Device) unread(c *cq) uint32 {
	if c.ignoreOverrun {
		return 0
	}
	consumed := d.doorbellRecord(c.record)
	n := (c.produced - consumed) & mask24
	if n > c.size() {
		d.bus.Violation("CQ %#x: consumer index %d in the doorbell record, but %d entries of %d were produced",
			c.number, consumed, c.produced, c.size())
	}
	return n
}

// complete appends an entry to a CQ. If the CQ has overrun, the QP fails.
func (d *Device) complete(q *qp, cqn uint32, entry *cqe, result engine.Result, solicited bool) {
	c := d.cqs.Get(cqn)
	if c == nil {
		return
	}
	if !c.overrun && d.unread(c) >= c.size() {
		const syndromeOverrun = 1
		c.overrun = true
		data := eventData{eventCQSyndrome: syndromeOverrun}
		be.PutUint32(data[:], c.number)
		d.raise(d.subscriber(eventCQError), eventCQError, data)
	}
	if c.overrun {
		q.Abort(engine.EventFatal)
		return
	}
	if entry.failed() {
		entry[cqeSyndrome] = byte(syndromes[result.Status])
	} else {
		be.PutUint32(entry[cqeLength:], uint32(result.Length))
		be.PutUint64(entry[cqeTimestamp:], ticks(result.Time))
		d.scatterToCQE(c, entry, result.Data)
	}
	d.produce(&c.ring, (*[entrySize]byte)(entry))
	if solicited = solicited || entry.failed(); solicited {
		c.solicited = c.produced
	}
	if c.armed && (solicited || !c.solicitedOnly) {
		d.moderate(c, 1)
	}
}

// An arm request, both in the doorbell record and in the doorbell.
const (
	armRecord        = 4 // offset in the record
	armSequenceShift = 28
	armSequenceMask  = 3
	armSolicitedOnly = 1 << 24
)

// armCQ takes a request for one event.
func (d *Device) armCQ(uar, request, number uint32) {
	c := d.cqs.Get(number)
	if c == nil {
		d.strayDoorbell("CQ", number, d.cqs.Existed(number))
		return
	}
	sequence, unread := request>>armSequenceShift, (c.produced-request)&mask24
	switch recorded := d.doorbellRecord(c.record + armRecord); {
	case uar != c.uar:
		d.bus.Violation("CQ %#x armed through UAR %d instead of %d", number, uar, c.uar)
	case recorded != request && !d.bus.Posted():
		d.bus.Violation("CQ %#x armed with %#x, but its doorbell record holds %#x", number, request, recorded)
	case c.events > 0 && sequence == (c.events-1)&armSequenceMask:
		d.stats.StaleArms++ // software has yet to see the event that answers this
	case sequence != c.events&armSequenceMask:
		d.bus.Violation("CQ %#x armed with sequence number %d after %d events", number, sequence, c.events)
	case unread > mask24/2:
		d.bus.Violation("CQ %#x armed at index %d, but %d entries were produced", number, request&mask24, c.produced)
	default:
		// A request for any entry is not narrowed by a later one.
		c.solicitedOnly = request&armSolicitedOnly != 0 && (!c.armed || c.solicitedOnly)
		c.armed = true
		if unread > 0 && c.held == 0 && (!c.solicitedOnly || c.produced-c.solicited < unread) {
			d.moderate(c, unread)
		}
	}
}

// moderate raises a completion event once enough entries or time have gone by.
func (d *Device) moderate(c *cq, entries uint32) {
	first := c.held == 0
	c.held += entries
	switch {
	case c.period == 0 || c.held >= c.maxCount:
		d.notify(c)
	case first:
		events := c.events
		d.bus.After(c.period, func() {
			if c.events == events && d.cqs.Get(c.number) == c {
				d.notify(c)
			}
		})
	}
}

func (d *Device) notify(c *cq) {
	c.armed, c.held = false, 0
	c.events++
	d.stats.CQEvents++
	d.raise(d.eqs.Get(c.eq), eventCompletion, about(c.number))
}
