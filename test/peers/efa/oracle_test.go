package efa

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/peers/internal/verbs"
	"github.com/goverbs/goverbs/uverbs"
)

// A trial gives both libraries the same random work, and plays the device for both.
type trial struct {
	*pair
	random *rand.Rand
	cqs    *twinCQs
	qps    []*trialQP
	nextID uint64

	sends, receives int // posted so far

	// If set, these change what our side is asked, or what it wrote, before the comparison.
	spoilRequest func(*request)
	spoilMemory  func(*trialQP)
}

// A trialQP also knows which requests the device holds, by the ids in libefa's descriptors.
type trialQP struct {
	*twinQPs
	sending, receiving []uint16
}

func newTrial(t *testing.T, seed uint64) *trial {
	tr := &trial{pair: newPair(t, 2), random: rand.New(rand.NewPCG(seed, 0))}
	for i := range tr.memory {
		tr.memory[i] = byte(tr.random.Uint32())
	}
	tr.cqs = tr.createCQs(512, true)
	for _, cfg := range []uverbs.QPConfig{
		{Type: uverbs.SRD, SendDepth: 100, RecvDepth: 100, MaxRecvSGE: 2},
		{Type: uverbs.SRD, SendDepth: 32, RecvDepth: 16, MaxRecvSGE: 1},
		{Type: uverbs.UD, SendDepth: 5, RecvDepth: 3, MaxRecvSGE: 2},
	} {
		qp := &trialQP{twinQPs: tr.createQPs(cfg, tr.cqs)}
		require.Equal(t, qp.theirCard.command, qp.ourCard.command)
		tr.qps = append(tr.qps, qp)
	}
	return tr
}

// run goes on until so many sends and reads were posted, and returns the first difference.
func (tr *trial) run(sends int) error {
	for step := 0; tr.sends < sends; step++ {
		// The first QP gets most of the work, so that its 16-bit counters wrap.
		qp := tr.qps[max(0, tr.random.IntN(3*len(tr.qps))-2*len(tr.qps))]
		var err error
		switch tr.random.IntN(6) {
		case 0, 1:
			tr.postBatch(qp)
		case 2, 3:
			tr.postReceives(qp)
		default:
			err = tr.completeSome(qp)
		}
		if tr.spoilMemory != nil {
			tr.spoilMemory(qp)
		}
		if err = cmp.Or(err, tr.compare(qp)); err != nil {
			return fmt.Errorf("step %d, %s: %w", step, qp.ours, err)
		}
		qp.sending = append(qp.sending, qp.theirCard.send.fetch()...)
		qp.receiving = append(qp.receiving, qp.theirCard.recv.fetch()...)
	}
	return nil
}

func (tr *trial) compare(qp *trialQP) error {
	ours, theirs := qp.ourCard, qp.theirCard
	return cmp.Or(
		differ("send ring", ours.send.ring, theirs.send.ring),
		differ("send doorbell", ours.send.doorbell, theirs.send.doorbell),
		differ("receive ring", ours.recv.ring, theirs.recv.ring),
		differ("receive doorbell", ours.recv.doorbell, theirs.recv.doorbell),
		differ("CQ doorbell", tr.cqs.ourCard.doorbell, tr.cqs.theirCard.doorbell))
}

func differ(what string, ours, theirs []byte) error {
	if bytes.Equal(ours, theirs) {
		return nil
	}
	at := 0
	for ours[at] == theirs[at] {
		at++
	}
	from, to := at/descriptorSize*descriptorSize, min(len(ours), (at/descriptorSize+1)*descriptorSize)
	return fmt.Errorf("the %s differs at byte %d:\nours   % x\nlibefa % x", what, at, ours[from:to], theirs[from:to])
}

func (tr *trial) postBatch(qp *trialQP) {
	room := qp.config.SendDepth - len(qp.sending)
	if room == 0 {
		return
	}
	batch, theirs, listable := qp.ours.Begin(), make([]verbs.Request, 1+tr.random.IntN(room)), true
	for i := range theirs {
		r := tr.randomRequest(qp.config.Type)
		theirs[i], listable = tr.forLibefa(r), listable && r.op != verbs.Read
		if tr.spoilRequest != nil {
			tr.spoilRequest(&r)
		}
		tr.add(batch, r)
	}
	if tr.random.IntN(10) == 0 {
		batch.Abort()
		require.NoError(tr.tb, qp.theirs.Abandon(theirs...))
		return
	}
	post := qp.theirs.Build
	if listable && qp.config.Type == uverbs.UD && tr.random.IntN(2) == 0 {
		post = qp.theirs.Post
	}
	require.NoError(tr.tb, errors.Join(batch.Commit(), post(theirs...)))
	tr.sends += len(theirs)
}

func (tr *trial) postReceives(qp *trialQP) {
	var many []uverbs.Recv
	together := tr.random.IntN(2) == 0
	for range tr.random.IntN(qp.config.RecvDepth - len(qp.receiving) + 1) {
		tr.nextID++
		tr.receives++
		// libefa 44 takes a longer length modulo 65,536, where we use the most that fits.
		spans := tr.randomSpans(1+tr.random.IntN(qp.config.MaxRecvSGE), 1<<16-1)
		if together {
			spans = spans[:1]
			many = append(many, uverbs.Recv{ID: tr.nextID, Buf: tr.locals(spans)[0]})
		} else {
			require.NoError(tr.tb, qp.ours.PostRecv(tr.nextID, tr.locals(spans)...))
		}
		require.NoError(tr.tb, qp.theirs.PostRecv(tr.nextID, tr.sges(spans)...))
	}
	require.NoError(tr.tb, qp.ours.PostRecvs(many))
}

// completeSome ends some of the QP's requests, in any order, and compares what polling finds.
func (tr *trial) completeSome(qp *trialQP) error {
	n := tr.finish(&qp.sending, &qp.ourCard.send, &qp.theirCard.send) + tr.finish(&qp.receiving, &qp.ourCard.recv, &qp.theirCard.recv)
	found, err := tr.cqs.theirs.Poll(n + 1)
	require.NoError(tr.tb, err)
	require.Len(tr.tb, found, n)
	cs := make([]uverbs.Completion, n+1)
	if n, err = tr.cqs.ours.Poll(cs); err != nil {
		return err
	}
	var ours, theirs []report
	for i := range n {
		ours = append(ours, ourReport(&cs[i]))
	}
	for _, c := range found {
		theirs = append(theirs, theirReport(c))
	}
	// The two take turns among the sub-CQs differently.
	byID := func(a, b report) int { return cmp.Compare(a.ID, b.ID) }
	slices.SortFunc(ours, byID)
	slices.SortFunc(theirs, byID)
	if !slices.Equal(ours, theirs) {
		return fmt.Errorf("the completions differ:\nours   %+v\nlibefa %+v", ours, theirs)
	}
	return nil
}

// sharedStatuses are the device's error codes but those that libefa 44 calls a general error.
var sharedStatuses = []uint8{1, 2, 3, 4, 5, 6, 8, 9, 10, 11, 12, 13, 200}

func (tr *trial) finish(held *[]uint16, ours, theirs *cardQueue) int {
	r, ids := tr.random, *held
	r.Shuffle(len(ids), func(i, j int) { ids[i], ids[j] = ids[j], ids[i] })
	n := r.IntN(len(ids) + 1)
	for _, id := range ids[:n] {
		o := outcome{length: uint16(r.Uint32()), ah: uint16(r.Uint32()), sourceQP: uint16(r.Uint32()), imm: r.Uint32()}
		o.hasImm = ours.kind == recvQueue && r.IntN(2) == 0
		if r.IntN(8) == 0 {
			o.status = sharedStatuses[r.IntN(len(sharedStatuses))]
		}
		ours.complete(id, o)
		theirs.complete(id, o)
	}
	*held = ids[n:]
	return n
}

// A report is what both libraries tell of a completion.
type report struct {
	ID                 uint64
	QP, Status, Vendor uint32
	IsRecv, HasImm     bool
	Len, Imm, SourceQP uint32
	SourceAH           uint16
}

func ourReport(c *uverbs.Completion) report {
	r := report{ID: c.ID(), QP: c.QP(), Status: uint32(c.Status()), IsRecv: c.Op().IsRecv()}
	if failure, failed := errors.AsType[*uverbs.CompletionError](c.Err()); failed {
		r.Vendor = failure.VendorCode
	} else if r.IsRecv {
		r.Len, r.SourceQP, r.SourceAH = uint32(c.Len()), c.SourceQP(), c.SourceLID()
		r.Imm, r.HasImm = c.Imm()
	}
	return r
}

func theirReport(c verbs.Completion) report {
	r := report{ID: c.ID, QP: c.QP, Status: c.Status, Vendor: c.Vendor, IsRecv: c.Op == verbs.CompletedRecv}
	if r.IsRecv && c.Status == 0 {
		r.Len, r.SourceQP, r.SourceAH, r.Imm, r.HasImm = c.Len, c.SourceQP, c.SourceLID, c.Imm, c.HasImm
	}
	return r
}

func TestRandomRequestsMatchLibefa(t *testing.T) {
	tr := newTrial(t, 1)
	require.NoError(t, tr.run(100_000))
	busiest := tr.qps[0].theirCard
	assert.Greater(t, min(busiest.send.fetched, busiest.recv.fetched), 1<<16, "the counters have wrapped")
	t.Logf("%d sends and reads, %d receives", tr.sends, tr.receives)

	tr.cqs.ours.Ready() // which arms it
	require.NoError(t, tr.cqs.theirs.Arm(false))
	assert.NoError(t, tr.compare(tr.qps[0]))
}

func TestPlantedFaultsAreCaught(t *testing.T) {
	for name, c := range map[string]struct {
		request func(*request)
		memory  func(*trialQP)
		want    string
	}{
		"immediate":        {request: func(r *request) { r.imm ^= 1 << 31 }, want: "send ring"},
		"remote key":       {request: func(r *request) { r.remoteKey++ }, want: "send ring"},
		"address handle":   {request: func(r *request) { r.handle = 0 }, want: "send ring"},
		"id":               {request: func(r *request) { r.id++ }, want: "completions"},
		"phase":            {memory: func(qp *trialQP) { qp.ourCard.send.ring[3] &^= 1 }, want: "send ring"},
		"last mark":        {memory: func(qp *trialQP) { qp.ourCard.recv.ring[15] |= 0x80 }, want: "receive ring"},
		"send counter":     {memory: func(qp *trialQP) { qp.ourCard.send.doorbell[1] = 0 }, want: "send doorbell"},
		"receive counter":  {memory: func(qp *trialQP) { qp.ourCard.recv.doorbell[1] = 0 }, want: "receive doorbell"},
		"consumer counter": {memory: func(qp *trialQP) { qp.ourCard.send.cq.doorbell[1] = 0 }, want: "CQ doorbell"},
	} {
		t.Run(name, func(t *testing.T) {
			tr := newTrial(t, 2)
			tr.spoilRequest, tr.spoilMemory = c.request, c.memory
			assert.ErrorContains(t, tr.run(2000), "the "+c.want+" differ")
		})
	}
}
