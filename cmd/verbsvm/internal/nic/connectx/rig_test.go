package connectx

import (
	"maps"
	"math/bits"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/engine"
	"github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/kit"
	"github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/pci"
)

const (
	rigRAM    = 256 << 10
	rigPD     = 1
	rigUAR    = firstUAR
	logDepth  = 3
	depth     = 1 << logDepth
	rigQKey   = 7
	rigStride = 2 * segmentSize
)

// A rig plays driver and provider, through the device's BAR and memory alone.
type rig struct {
	*pci.Bench
	t       testing.TB
	device  *Device
	free    uint64
	events  *reader
	eq, key uint32 // the key covers all of RAM
	data    uint64 // a page to send from and receive into
}

func newRig(t testing.TB, o Options) *rig {
	r := &rig{t: t, device: New(o), free: 16 * pageSize} // below that lie the command slot and mailboxes
	r.Bench = pci.NewBench(r.device, rigRAM)
	r.events = r.newReader(6)
	in := r.withPages(r.events.base)
	in.put64(eqEvents, ^uint64(1<<eventCommand))
	in.from(cmdContext).put(queueLogSize, 6)
	r.eq = r.must("CREATE_EQ", in)
	r.key = r.newKey(fields{keyWholeSpace: 1})
	r.data = r.page()
	copy(r.RAM[r.data:], "0123456789abcdef")
	t.Cleanup(func() { require.NoError(t, r.Violations()) })
	return r
}

func (r *rig) page() uint64 {
	r.free += pageSize
	return r.free - pageSize
}

func (r *rig) store(address, value uint64) {
	r.Write(0, address, doorbellSize, bits.ReverseBytes64(value))
}

func (r *rig) withPages(pages ...uint64) record {
	in := make(record, cmdPages/8)
	for _, page := range pages {
		in = be.AppendUint64(in, page)
	}
	return in
}

// submit passes a command through the command queue, which lies at address 0.
func (r *rig) submit(in record) record {
	out := make(record, cmdPages/8)
	slot := r.RAM[:1<<logCommandSlotSize]
	chain := func(size, inline, link int, first uint64, n int) kit.Pieces {
		be.PutUint32(slot[size:], uint32(n))
		be.PutUint64(slot[link:], first)
		all := kit.Pieces{slot[inline:][:slotInline]}
		for box := first; all.Size() < uint64(n); box += 1024 {
			be.PutUint64(r.RAM[box+mailboxNext:], box+1024)
			all = append(all, r.RAM[box:][:mailboxData])
		}
		return all
	}
	chain(slotInputSize, slotInput, slotInputChain, 2*pageSize, len(in)).Fill(in)
	answer := chain(slotOutputSize, slotOutput, slotOutputChain, pageSize, len(out))
	r.Write(0, regCommandDoorbell, 4, uint64(bits.ReverseBytes32(1)))
	kit.Pieces{out}.Fill(answer...)
	return out
}

func (r *rig) command(name string, in record) record {
	for code, c := range r.device.commandSet() {
		if c.name == name {
			in.put(cmdOpcode, uint32(code))
		}
	}
	return r.submit(in)
}

// must runs a command that has to succeed, and returns the number it gives out.
func (r *rig) must(name string, in record) uint32 {
	out := r.command(name, in)
	require.Zero(r.t, out.get(cmdStatus), name)
	return out.get(cmdNumber)
}

func (r *rig) newKey(ctx fields) uint32 {
	in := r.withPages()
	in.from(cmdContext).set(fields{
		keyPD: rigPD, keyQP: anyQP, keyLocalRead: 1, keyLocalWrite: 1, keyRemoteRead: 1, keyRemoteWrite: 1,
		keyAtomic: 1,
	})
	in.from(cmdContext).set(ctx)
	return r.must("CREATE_MKEY", in) << 8
}

// A reader consumes a CQ or an EQ.
type reader struct {
	*rig
	base, record    uint64
	number, logSize uint32
	consumed        uint32
}

func (r *rig) newReader(logSize uint32) *reader {
	c := &reader{rig: r, base: r.page(), record: r.page(), logSize: logSize}
	for i := range uint64(1) << logSize {
		r.RAM[c.base+i*entrySize+cqeKind] = 1
	}
	return c
}

func (r *rig) newCQ(logSize uint32) *reader {
	c := r.newReader(logSize)
	in := r.withPages(c.base)
	in.from(cmdContext).set(fields{queueLogSize: uint64(logSize), queueUAR: rigUAR, cqEQ: uint64(r.eq),
		cqRecord: c.record})
	c.number = r.must("CREATE_CQ", in)
	return c
}

func (c *reader) drain() (all []cqe) {
	for {
		e := cqe(c.RAM[c.base+uint64(c.consumed%(1<<c.logSize))*entrySize:])
		if uint32(e[cqeKind]&1) != c.consumed>>c.logSize&1 {
			be.PutUint32(c.RAM[c.record:], c.consumed)
			return all
		}
		all = append(all, e)
		c.consumed++
	}
}

// outcomes consumes a CQ.
func (c *reader) outcomes() (all []syndrome) {
	for _, e := range c.drain() {
		all = append(all, syndrome(e[cqeSyndrome])*syndrome(bit(e.failed())))
	}
	return all
}

// raised consumes the EQ.
func (r *rig) raised() (all []event) {
	for _, e := range r.events.drain() {
		all = append(all, event(e[eqeType]))
	}
	return all
}

func (c *reader) arm(request uint32) {
	be.PutUint32(c.RAM[c.record+armRecord:], request)
	c.store(rigUAR*pageSize+uarArmCQ, uint64(request)<<32|uint64(c.number))
}

// An end is one QP with a CQ of its own.
type end struct {
	*rig
	cq               *reader
	number           uint32
	ring, record     uint64
	posted, received uint16
	half             uint64
}

func (r *rig) newEnd(s service, ctx fields) *end {
	e := &end{rig: r, cq: r.newCQ(logDepth + 1), ring: r.page(), record: r.page()}
	in := r.withPages(e.ring)
	in.from(cmdQPContext).set(fields{
		qpService: uint64(s), qpUAR: rigUAR, qpRecord: e.record, qpLogSQSize: logDepth, qpLogRQSize: logDepth,
		qpLogRQStride: 1,
		qpSendCQ:      uint64(e.cq.number), qpReceiveCQ: uint64(e.cq.number),
	})
	in.from(cmdQPContext).set(ctx)
	e.number = r.must("CREATE_QP", in)
	return e
}

func (e *end) modify(name string, ctx fields) status {
	in := e.withPages()
	in.put(cmdNumber, e.number)
	in.from(cmdQPContext).set(fields{
		qpPD: rigPD, qpAllowRead: 1, qpAllowWrite: 1, qpAllowAtomic: 1, qpQKey: rigQKey, qpMTU: 3, qpLogMaxLength: 12,
		pathLID: portLID, pathTimeout: 1, qpRNRTimer: 1, qpRetries: 1, qpRNRRetries: 1,
	})
	in.from(cmdQPContext).set(ctx)
	return status(e.command(name, in).get(cmdStatus))
}

func (e *end) connect(to *end, ctx fields) {
	all := fields{qpRemote: uint64(to.number)}
	maps.Copy(all, ctx)
	for _, name := range []string{"RST2INIT_QP", "INIT2RTR_QP", "RTR2RTS_QP"} {
		require.Equal(e.t, statusOK, e.modify(name, all))
	}
}

// pair returns two connected QPs. The context applies to the first.
func (r *rig) pair(s service, ctx fields) (a, b *end) {
	a, b = r.newEnd(s, nil), r.newEnd(s, nil)
	a.connect(b, ctx)
	b.connect(a, nil)
	return a, b
}

func (e *end) state() engine.State {
	in := e.withPages()
	in.put(cmdNumber, e.number)
	code := e.command("QUERY_QP", in).from(cmdQPContext).get(qpState)
	states := []engine.State{engine.Reset, engine.Init, engine.RTR, engine.RTS, engine.SendError, 6: engine.Error}
	return states[code]
}

func dataSegment(length, key uint32, addr uint64) []byte {
	return be.AppendUint64(be.AppendUint32(be.AppendUint32(nil, length), key), addr)
}

func (r *rig) local(length uint32) []byte { return dataSegment(length, r.key, r.data) }

func remoteSegment(key uint32, addr uint64) []byte {
	return be.AppendUint64(be.AppendUint64(nil, addr), uint64(key)<<32)
}

func inlineSegment(text string) []byte {
	b := append(be.AppendUint32(nil, inlineFlag|uint32(len(text))), text...)
	return record(b).clone(int(kit.RoundUp(uint64(len(b)), segmentSize)))
}

func addressVector(to *end, more fields) []byte {
	av := make(record, addressVectorSize)
	av.set(fields{avExtended: 1, avQP: uint64(to.number), avQKey: rigQKey, avLID: portLID})
	av.set(more)
	return av
}

// inbox is where receives land.
func (r *rig) inbox() uint64 { return r.data + pageSize/2 }

func (e *end) postReceive(length uint32) {
	copy(e.RAM[e.ring+uint64(e.received%depth)*rigStride:],
		append(dataSegment(length, e.key, e.inbox()), dataSegment(0, keyEndOfList, 0)...))
	e.received++
	be.PutUint32(e.RAM[e.record:], uint32(e.received))
}

// build makes the next WQE, which is signaled.
func (e *end) build(op operation, segments ...[]byte) []byte {
	w := slices.Concat(make([]byte, segmentSize), slices.Concat(segments...))
	be.PutUint32(w, uint32(e.posted)<<8|uint32(op))
	be.PutUint32(w[4:], e.number<<8|uint32(len(w)/segmentSize))
	w[controlFlags] = flagSignaled
	return w
}

// queue puts a WQE in the ring and the doorbell record.
func (e *end) queue(w []byte) []byte {
	for block := range slices.Chunk(w, entrySize) {
		copy(e.RAM[e.ring+depth*rigStride+uint64(e.posted%depth)*entrySize:], block)
		e.posted++
	}
	be.PutUint32(e.RAM[e.record+4:], uint32(e.posted))
	return w
}

// write stores bytes in the next half of a BlueFlame register.
func (e *end) write(b []byte) {
	for i := 0; i < len(b); i += doorbellSize {
		e.store(rigUAR*pageSize+uarRegisters+e.half+uint64(i), be.Uint64(b[i:]))
	}
	e.half ^= halfSize
}

func (e *end) submitWQE(w []byte) { e.write(e.queue(w)[:doorbellSize]) }

func (e *end) post(op operation, segments ...[]byte) { e.submitWQE(e.build(op, segments...)) }

// flame queues a WQE and returns its BlueFlame copy.
func (e *end) flame(op operation, segments ...[]byte) []byte {
	w := e.queue(e.build(op, segments...))
	return record(w).clone(int(kit.RoundUp(uint64(len(w)), entrySize)))
}

// newSRQ returns the number of a list of depth WQEs, each linked to the next.
func (r *rig) newSRQ() (number uint32, list, record uint64) {
	list, record = r.page(), r.page()
	for i := range uint64(depth) {
		be.PutUint16(r.RAM[list+i*rigStride+srqNext:], uint16(i+1)%depth)
		copy(r.RAM[list+i*rigStride+segmentSize:], dataSegment(64, r.key, r.inbox()))
	}
	in := r.withPages(list)
	in.from(cmdWideContext).set(fields{wqPD: rigPD, wqRecord: record, wqLogSize: logDepth, wqLogStride: 5})
	return r.must("CREATE_RMP", in), list, record
}

// sender returns a QP connected to one that receives from an SRQ.
func (r *rig) sender(srq uint32, ctx fields) (a, b *end) {
	all := fields{qpRQType: rqShared, qpSRQ: uint64(srq)}
	maps.Copy(all, ctx)
	a, b = r.newEnd(serviceRC, nil), r.newEnd(serviceRC, all)
	a.connect(b, nil)
	b.connect(a, nil)
	return a, b
}

// bind returns a UMR that binds a window to a QP, over the start of the inbox.
func (e *end) bind(window uint32, more fields) []byte {
	control, ctx := make(record, umrControlSize), make(record, contextSize)
	control.set(fields{umrInline: 1, umrMustBeFree: 1, umrTableSize: 4, umrMask: 1<<0 | 1<<6 | 1<<14 | 1<<19 | 1<<29})
	control.set(more)
	ctx.set(fields{keyQP: uint64(e.number), keyStart: e.inbox(), keyLength: 16})
	w := e.build(opUMR, control, ctx, record(dataSegment(16, e.key, e.inbox())).clone(entrySize))
	be.PutUint32(w[controlImmediate:], window)
	return w
}

func (r *rig) newWindow(more fields) uint32 {
	ctx := fields{keyFree: 1, keyUMR: 1, keyInvalidatable: 1, keyModeLow: modeIndirect, keyTableSize: 4}
	maps.Copy(ctx, more)
	return r.newKey(ctx)
}

// newRawSQ returns a send queue for frames, whose ring lies where a QP's would.
func (r *rig) newRawSQ() *end {
	e := &end{rig: r, cq: r.newCQ(logDepth + 1), ring: r.page(), record: r.page()}
	in := r.withPages()
	in.from(cmdWideContext).put(transportDomain, 1)
	tis := r.must("CREATE_TIS", in)
	in = r.withPages(e.ring)
	in.from(cmdWideContext).set(fields{
		rawTIS: uint64(tis), rawCQ: uint64(e.cq.number), rawState: 1,
		wqPD: rigPD, wqUAR: rigUAR, wqRecord: e.record, wqLogSize: logDepth,
		wqPageOffset: depth * rigStride / entrySize,
	})
	e.number = r.must("CREATE_SQ", in)
	in.put(cmdNumber, e.number)
	r.must("MODIFY_SQ", in)
	return e
}
