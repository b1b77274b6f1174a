package efa

import (
	"sync/atomic"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/queue"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/internal/sys/kernel"
	"github.com/goverbs/goverbs/mmio"
)

// The CQ doorbell holds the count of consumed entries in its low half. No kernel header has its
// layout, since only user space rings it.
const (
	doorbellSequenceShift = 29
	doorbellSequenceMask  = 3
	doorbellArm           = 1 << 31
)

// A completionQueue is several rings, the sub-CQs. The device gives each work queue one of them.
type completionQueue struct {
	subs     []subCQ
	first    *subCQ // that the next poll starts with
	stride   uint32 // short entries in one entry
	consumed uint16 // from all sub-CQs
	doorbell *uint32
	events   atomic.Uint32

	queues queue.Directory[workQueue] // by source
	budget budget
	failed func(driver.Completion)

	kernel.CQ
	memory queue.Mappings
}

type subCQ struct {
	entries   []abi.EFARXCDesc // a power of two
	next      uint32           // in short entries, and never wrapped, so that it also tells the phase
	following *subCQ           // in a circle
}

func (d *device) CreateCQ(spec driver.CQSpec) (driver.CQ, error) {
	limit := uint32(d.Description.MaxCQDepth)
	if spec.Depth < 1 || uint64(spec.Depth) > uint64(limit) {
		return nil, invalid("a depth of %d is outside the device's limits of 1 to %d", spec.Depth, limit)
	}
	cmd := abi.EFACreateCQ{CQEntrySize: shortEntrySize, NumSubCQs: d.context.SubCQsPerCQ}
	if d.has(abi.EFAQueryDeviceCapsRDMAWrite) { // Only a long entry has the whole length of a write.
		cmd.CQEntrySize = longEntrySize
	}
	if spec.Channel != nil {
		cmd.Flags = abi.EFACreateCQWithCompletionChannel
	}
	depth := ceilPowerOfTwo(uint32(spec.Depth))
	ring := min(2*depth, limit)
	spec.Depth = int(ring)
	var resp abi.EFACreateCQResp
	created, err := d.Kernel.CreateCQ(spec, kernel.Payload{In: kernel.Bytes(&cmd), Out: kernel.Bytes(&resp)})
	if err != nil {
		return nil, err
	}
	cq := &completionQueue{
		subs: make([]subCQ, cmd.NumSubCQs), stride: cmd.CQEntrySize / shortEntrySize,
		failed: spec.Failed,
		CQ:     created, memory: queue.Mappings{Kernel: d.Kernel},
	}
	cq.budget.init(depth, ring)
	if err := cq.mapRings(ring, &resp); err != nil {
		_ = cq.Destroy() // The first error says more.
		cq.Release()
		return nil, err
	}
	return cq, nil
}

func (cq *completionQueue) mapRings(ring uint32, resp *abi.EFACreateCQResp) error {
	each := ring * cq.stride
	entries := queue.Map[abi.EFARXCDesc](&cq.memory, "completion ring", resp.QMmapKey, 0, each*uint32(len(cq.subs)),
		kernel.Readable)
	if resp.CompMask&abi.EFACreateCQRespDBOff != 0 {
		cq.doorbell = cq.memory.Doorbell(resp.DBMmapKey, resp.DBOff)
	}
	if cq.memory.Err != nil {
		return cq.memory.Err
	}
	cq.divide(entries)
	return nil
}

// divide shares a ring out among the sub-CQs.
func (cq *completionQueue) divide(entries []abi.EFARXCDesc) {
	each := len(entries) / len(cq.subs)
	for i := range cq.subs {
		cq.subs[i] = subCQ{entries: entries[i*each:][:each], following: &cq.subs[(i+1)%len(cq.subs)]}
	}
	cq.first = &cq.subs[0]
}

// sourceOf numbers a work queue, in sequence with those of the QPs beside it.
func sourceOf(qp uint32, kind uint8) uint32 { return qp<<2 | uint32(kind) }

func (cq *completionQueue) attach(q *workQueue, qp uint32, kind uint8) {
	if q.requests != nil {
		cq.budget.join(q)
		cq.queues.Add(sourceOf(qp, kind), *q)
	}
}

func (cq *completionQueue) detach(q *workQueue, qp uint32, kind uint8) {
	if q.requests != nil {
		cq.queues.Remove(sourceOf(qp, kind))
		cq.budget.leave(q)
	}
}

func (cq *completionQueue) Waiting() (n int) {
	for _, sub := range cq.subs { // a copy
		for ; sub.written(loadHead(sub.entry())) && n <= len(cq.subs)*len(sub.entries); sub.next += cq.stride {
			n++
		}
	}
	return n
}

func (cq *completionQueue) ringDoorbell(arm uint32) {
	mmio.Write32(cq.doorbell, arm|(cq.events.Load()&doorbellSequenceMask)<<doorbellSequenceShift|uint32(cq.consumed))
}

// Arm tells the device how many entries were consumed. If it has written more, it fires at once.
func (cq *completionQueue) Arm(solicitedOnly bool) error {
	switch {
	case solicitedOnly:
		return unsupported("EFA has no solicited events")
	case cq.doorbell == nil:
		return unsupported("the device gave this CQ no events")
	}
	cq.ringDoorbell(doorbellArm)
	return nil
}

func (cq *completionQueue) Notified() { cq.events.Add(1) }

func (cq *completionQueue) Depth() int { return cq.budget.depth }

func (cq *completionQueue) Release() { cq.memory.Unmap() }
