package connectx

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/engine"
)

func TestSendsWrapTheRingsAndCounters(t *testing.T) {
	r := newRig(t, Options{})
	a, b := r.pair(serviceRC, nil)
	const text = "this message takes two blocks of the ring, or so"
	const rounds = 1<<16/3 + depth
	for range rounds {
		b.postReceive(64)
		a.write(a.flame(opSend, inlineSegment(text), r.local(4)))
		a.post(opNop)
		if sent, received := a.cq.outcomes(), b.cq.drain(); len(sent) != 2 || len(received) != 1 || sent[0] != success {
			require.Fail(t, "wrong completions", "after block %d: %v and %v", a.posted, sent, received)
		}
	}
	assert.Equal(t, text+"0123", string(r.RAM[r.inbox():][:len(text)+4]))
	s := r.device.stats
	assert.Equal(t, [3]uint32{2 * rounds, rounds, rounds}, [3]uint32{s.Doorbells, s.BlueFlames, s.InlineWQEs})
}

func TestAtomics(t *testing.T) {
	r := newRig(t, Options{})
	a, _ := r.pair(serviceRC, nil)
	exchange := func(op operation, swap, compare uint64) uint64 {
		a.post(op, remoteSegment(r.key, r.inbox()), be.AppendUint64(be.AppendUint64(nil, swap), compare), r.local(8))
		return le.Uint64(r.RAM[r.data:])
	}
	assert.Equal(t, []uint64{0, 5, 5, 9},
		[]uint64{exchange(opFetchAdd, 5, 0), exchange(opCompareSwap, 7, 4), exchange(opCompareSwap, 9, 5),
			exchange(opFetchAdd, 0, 0)})
}

func TestHardwareErrors(t *testing.T) {
	region := func(more fields) fault {
		return func(a, _ *end) {
			ctx := fields{keyStart: a.inbox(), keyLength: 8}
			for f, value := range more {
				ctx[f] += value
			}
			a.post(opWrite, remoteSegment(a.newKey(ctx), a.inbox()), a.local(8))
		}
	}
	send := func(a, _ *end) { a.post(opSend, a.local(300)) }
	refused := []event{eventAccessError}
	for name, c := range map[string]struct {
		requester fields
		act       fault
		want      syndrome
		events    []event
	}{
		"a sound region":    {nil, region(nil), success, nil},
		"before the region": {nil, region(fields{keyStart: 1}), errRemoteAccess, refused},
		"beyond the region": {nil, region(fields{keyLength: ^uint64(0)}), errRemoteAccess, refused},
		"another PD":        {nil, region(fields{keyPD: 2}), errRemoteAccess, refused},
		"another tag":       {nil, region(fields{keyTag: 2}), errRemoteAccess, refused},
		"another QP's key":  {nil, region(fields{keyQP: 2}), errRemoteAccess, refused},
		"no right":          {nil, region(fields{keyRemoteWrite: 0}), errRemoteAccess, refused},
		"bad local key":     {nil, func(a, _ *end) { a.post(opSend, dataSegment(1, a.key+1, 0)) }, errProtection, nil},
		"too long":          {fields{qpLogMaxLength: 8}, send, errLength, nil},
		"no receive":        {nil, send, errNotReady, nil},
		"wrong LID":         {fields{pathLID: 2}, send, errNoAnswer, nil},
		"wrong PSN":         {fields{qpSendPSN: 2}, send, errNoAnswer, nil},
		"wrong MTU":         {fields{qpMTU: 1}, send, errRemoteRequest, []event{eventInvalidRequest}},
		"QP allows no write": {fields{qpAllowWrite: 0}, func(a, b *end) {
			b.post(opWrite, remoteSegment(0, 0))
			a.post(opNop)
		}, errFlushed, []event{eventInvalidRequest}},
		"unaligned atomic": {nil, func(a, _ *end) {
			a.post(opFetchAdd, remoteSegment(a.key, 4), remoteSegment(0, 0), a.local(8))
		}, errRemoteRequest, []event{eventInvalidRequest}},
		"short receive": {nil, func(a, b *end) {
			b.postReceive(299)
			send(a, b)
			assert.Equal(a.t, []syndrome{errLength}, b.cq.outcomes())
		}, errRemoteRequest, nil},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, Options{})
			a, b := r.pair(serviceRC, c.requester)
			c.act(a, b)
			r.Advance(time.Second)
			assert.Equal(t, []syndrome{c.want}, a.cq.outcomes())
			assert.Equal(t, c.events, r.raised())
			assert.Equal(t, c.want != success, a.state() == engine.Error)
		})
	}
}

func TestRNRRetriesUntilAReceiveIsPosted(t *testing.T) {
	r := newRig(t, Options{})
	a, b := r.pair(serviceRC, fields{qpRNRRetries: engine.RetryForever})
	a.post(opSend)
	a.post(opNop)
	r.Advance(10 * time.Second)
	require.Empty(t, a.cq.outcomes())
	b.postReceive(8)
	r.Advance(engine.MaxRNRBackoff)
	assert.Equal(t, []syndrome{success, success}, a.cq.outcomes())
}

func TestErrorStateFlushes(t *testing.T) {
	r := newRig(t, Options{})
	a, _ := r.pair(serviceRC, fields{pathLID: 2, pathTimeout: 0})
	a.post(opSend)
	a.postReceive(8)
	r.Advance(time.Hour)
	require.Empty(t, a.cq.outcomes(), "a timeout of zero never expires")
	a.modify("2ERR_QP", nil)
	a.post(opSend)
	a.postReceive(8)
	r.Advance(engine.MaxFlushPoll)
	assert.Equal(t, []syndrome{errFlushed, errFlushed, errFlushed, errFlushed}, a.cq.outcomes())
}

func TestStates(t *testing.T) {
	r := newRig(t, Options{})
	a, b := r.newEnd(serviceRC, nil), r.newEnd(serviceRC, nil)
	assert.Equal(t, statusBadState, b.modify("INIT2RTR_QP", nil))
	a.connect(b, nil)
	b.modify("RST2INIT_QP", nil)
	a.post(opWrite, remoteSegment(0, 0))
	require.Empty(t, a.cq.outcomes())
	b.modify("INIT2RTR_QP", fields{qpRemote: uint64(a.number)})
	r.Advance(engine.MinRetryDelay)
	assert.Equal(t, []syndrome{success}, a.cq.outcomes())
	assert.Equal(t, []event{eventEstablished}, r.raised())

	a.modify("DESTROY_QP", nil)
	a.post(opNop)
	assert.EqualValues(t, 1, r.device.stats.StaleDoorbells)
}

func TestUnreliableErrorStopsOnlySends(t *testing.T) {
	r := newRig(t, Options{})
	a, b := r.pair(serviceUD, nil)
	a.postReceive(64)
	a.post(opSend, addressVector(b, nil), dataSegment(1, 0, 0))
	require.Equal(t, engine.SendError, a.state())
	b.post(opSend, addressVector(a, fields{avQKey: rigQKey + 1}))
	b.post(opSend, addressVector(a, fields{avQKey: engine.OwnQKey}))
	assert.Equal(t, []syndrome{errProtection, success}, a.cq.outcomes())
	assert.EqualValues(t, 1, r.device.stats.Dropped)
	assert.Equal(t, statusOK, a.modify("SQERR2RTS_QP", nil))
}

func TestWindows(t *testing.T) {
	r := newRig(t, Options{})
	a, b := r.pair(serviceRC, nil)
	window := r.newWindow(nil)
	b.submitWQE(b.bind(window, nil))
	a.post(opWrite, remoteSegment(window, r.inbox()+8), r.local(8))
	assert.Equal(t, "01234567", string(r.RAM[r.inbox()+8:][:8]))

	b.postReceive(8)
	invalidate := a.build(opSendInvalidate)
	be.PutUint32(invalidate[controlImmediate:], window)
	a.submitWQE(invalidate)
	a.post(opWrite, remoteSegment(window, r.inbox()), r.local(8))
	assert.Equal(t, []syndrome{success, success, errRemoteAccess}, a.cq.outcomes())

	for name, ctx := range map[string]fields{"bound": {keyFree: 0}, "of another PD": {keyPD: 2}, "fixed": {keyUMR: 0},
		"small": {keyTableSize: 0}} {
		c, _ := r.pair(serviceRC, nil)
		c.submitWQE(c.bind(r.newWindow(ctx), nil))
		assert.Equal(t, []syndrome{errBind}, c.cq.outcomes(), name)
	}
}

func TestCQEVersions(t *testing.T) {
	for _, c := range []struct {
		options   Options
		userIndex uint64
		want      uint32
	}{{Options{}, 9, 9}, {Options{}, noUserIndex, firstWideNumber}, {Options{CQEVersion0: true}, 9, firstWideNumber}} {
		r := newRig(t, c.options)
		srq, _, record := r.newSRQ()
		a, b := r.sender(srq, fields{qpUserIndex: c.userIndex})
		be.PutUint32(r.RAM[record:], 1)
		a.post(opSend)
		assert.Equal(t, c.want, be.Uint32(b.cq.drain()[0][cqeIndex:]))
	}
}

func TestArming(t *testing.T) {
	r := newRig(t, Options{})
	a, b := r.pair(serviceRC, nil)
	send := func(flags byte) int {
		b.postReceive(8)
		w := a.build(opSend)
		w[controlFlags] |= flags
		a.submitWQE(w)
		return len(r.raised())
	}
	b.cq.arm(armSolicitedOnly)
	assert.Equal(t, []int{0, 1, 0}, []int{send(0), send(flagSolicited), send(flagSolicited)})
	b.cq.arm(3)
	assert.Zero(t, send(0), "the sequence number is stale")
	b.cq.arm(1<<armSequenceShift | 3)
	assert.Len(t, r.raised(), 1, "an entry is unread")

	in := r.withPages()
	in.set(fields{cmdNumber: uint64(b.cq.number), cqModifyCount: 1, cqModifyPeriod: 1})
	in.from(cmdContext).set(fields{cqMaxCount: 2, cqPeriod: 1000})
	r.must("MODIFY_CQ", in)
	b.cq.arm(2<<armSequenceShift | 4)
	assert.Equal(t, []int{0, 1}, []int{send(0), send(0)})
	b.cq.arm(3<<armSequenceShift | 6)
	assert.Zero(t, send(0))
	r.Advance(time.Millisecond)
	assert.Len(t, r.raised(), 1)
}

func TestCQOverrunFailsTheQP(t *testing.T) {
	r := newRig(t, Options{})
	a, _ := r.pair(serviceRC, nil)
	for range 2*depth + 1 {
		a.post(opNop)
	}
	assert.Equal(t, []event{eventCQError, eventQPFatal}, r.raised())
	assert.Len(t, a.cq.outcomes(), 2*depth)
}

func TestOptions(t *testing.T) {
	var o Options
	require.NoError(t, o.parse([]string{"blueflame=off", "cqe-version=0", " Inline = L2", "function=vf"}))
	assert.Equal(t, Options{NoBlueFlame: true, CQEVersion0: true, InlineL2: true, VirtualFunction: true}, o)
	assert.ErrorContains(t, o.parse([]string{"blueflame"}), "choose among off, on")
	assert.ErrorContains(t, o.parse([]string{"colour=red"}), "choose among blueflame")
}
