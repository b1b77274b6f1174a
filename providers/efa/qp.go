package efa

import (
	"cmp"
	"fmt"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/queue"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/internal/sys/kernel"
	"github.com/goverbs/goverbs/mmio"
)

// retryForever is the RNR retry count of a device that cannot set another.
const retryForever = 7

type queuePair struct {
	send sendQueue
	recv recvQueue

	kernel.QP
	number         uint32
	device         *device
	sendCQ, recvCQ *completionQueue
	memory         queue.Mappings

	// The device wants a buffer with a valid key even in an empty read, write or receive. Those
	// name none of the bytes of anchor.
	anchor   *[8]byte
	anchorMR driver.MR
}

// geometry is the size of a QP's rings, in descriptors.
type geometry struct{ send, recv uint32 }

func (d *device) measure(c driver.QPCap) (g geometry, err error) {
	// Two slots at the least, because a batch must leave one free.
	g.send = ceilPowerOfTwo(max(c.MaxSendWR, uint32(d.context.MinSQWR), 2))
	if c.MaxSendWR > d.maxSendDepth() {
		return g, invalid("a send depth of %d is above the device's limit of %d", c.MaxSendWR, d.maxSendDepth())
	}
	buffers, limit := uint64(c.MaxRecvWR)*uint64(max(c.MaxRecvSGE, 1)), d.maxRecvBuffers()
	if buffers > uint64(limit) {
		return g, invalid("%d receives of %d buffers each are above the device's limit of %d buffers in a queue",
			c.MaxRecvWR, c.MaxRecvSGE, limit)
	}
	if buffers > 0 {
		g.recv = ceilPowerOfTwo(uint32(buffers))
	}
	return g, nil
}

func (d *device) CreateQP(spec driver.QPSpec) (driver.QP, error) {
	if spec.Type != driver.UD && spec.Type != driver.SRD {
		return nil, unsupported("EFA has only UD and SRD queue pairs")
	}
	g, err := d.measure(spec.Cap)
	if err != nil {
		return nil, err
	}
	qp := &queuePair{device: d, memory: queue.Mappings{Kernel: d.Kernel}, anchor: new([8]byte)}
	qp.sendCQ, _ = spec.SendCQ.(*completionQueue)
	qp.recvCQ, _ = spec.RecvCQ.(*completionQueue)
	if err := qp.registerAnchor(spec.PD); err != nil {
		return nil, err
	}
	resp, err := qp.create(spec, g)
	if err != nil {
		_ = qp.anchorMR.Destroy() // The first error says more.
		return nil, err
	}
	qp.setUpSend(spec.Cap.MaxSendWR, g.send, &resp)
	qp.setUpRecv(spec.Cap.MaxRecvWR, g.recv, &resp)
	if err := qp.memory.Err; err != nil {
		_ = qp.Destroy() // Likewise.
		qp.Release()
		return nil, err
	}
	if spec.Type == driver.UD {
		qp.recv.recvFlags = driver.HasHeaderRoom
	}
	return qp, nil
}

func (qp *queuePair) registerAnchor(pd driver.PD) error {
	address := kernel.Address(qp.anchor[:])
	mr, err := qp.device.RegisterMR(driver.MRSpec{
		PD: pd, Start: address, IOVA: address, Length: uint64(len(qp.anchor)), Access: driver.AccessLocalWrite,
	})
	if err != nil {
		return fmt.Errorf("register the one page that a queue pair locks in memory: %w", err)
	}
	qp.anchorMR = mr
	lkey, _ := mr.Keys()
	qp.send.nothing = driver.SGE{Addr: address, Key: lkey}
	qp.recv.nothing = qp.send.nothing
	return nil
}

func (qp *queuePair) create(spec driver.QPSpec, g geometry) (resp abi.EFACreateQPResp, err error) {
	spec.Cap.MaxSendWR, spec.Cap.MaxRecvWR = g.send, g.recv/max(spec.Cap.MaxRecvSGE, 1)
	cmd := abi.EFACreateQP{
		SQRingSize: g.send * sendDescriptorSize, RQRingSize: g.recv * recvDescriptorSize,
		DriverQPType: abi.EFAQPDriverTypeSRD, // UD ignores it.
	}
	if spec.UnsolicitedWrites {
		cmd.Flags, qp.recv.unsolicited = abi.EFACreateQPWithUnsolicitedWriteRecv, true
	}
	qp.QP, err = qp.device.Kernel.CreateQP(spec, kernel.Payload{In: kernel.Bytes(&cmd), Out: kernel.Bytes(&resp)})
	qp.number = qp.Number()
	return resp, err
}

func (qp *queuePair) setUpSend(depth, slots uint32, resp *abi.EFACreateQPResp) {
	context := &qp.device.context
	maxBatch := cmp.Or(uint32(context.MaxTXBatch), maxDepth)
	if context.MinSQWR != 0 { // Such a device cannot take a whole ring at one doorbell.
		maxBatch = min(maxBatch, slots-1)
	}
	q := &qp.send
	q.depth, q.maxBatch = int(depth), int(maxBatch)
	q.ring = queue.Map[mmio.Block](&qp.memory, "send ring", resp.LLQDescMmapKey, resp.LLQDescOffset, slots,
		kernel.Writable)
	q.doorbell = qp.memory.Doorbell(resp.SQDBMmapKey, resp.SQDBOffset)
}

func (qp *queuePair) setUpRecv(depth, slots uint32, resp *abi.EFACreateQPResp) {
	if depth == 0 {
		return
	}
	ring := queue.Map[abi.EFARXDesc](&qp.memory, "receive ring", resp.RQMmapKey, 0, slots, kernel.Writable)
	qp.recv.setUp(depth, ring, qp.memory.Doorbell(resp.RQDBMmapKey, resp.RQDBOffset))
}

// SendQueue is never nil: uverbs gives every UD or SRD QP a send depth.
func (qp *queuePair) SendQueue() driver.SendQueue { return &qp.send }

func (qp *queuePair) RecvQueue() driver.RecvQueue {
	if qp.recv.requests == nil {
		return nil
	}
	return &qp.recv
}

func (qp *queuePair) Modify(attr *driver.QPAttr) error {
	a := *attr
	if a.Mask&driver.MaskRNRRetries != 0 && !qp.device.has(abi.EFAQueryDeviceCapsRNRRetry) {
		if a.RNRRetries != retryForever {
			return unsupported("this EFA cannot limit RNR retries")
		}
		a.Mask &^= driver.MaskRNRRetries
	}
	return qp.QP.Modify(&a)
}

func (qp *queuePair) Attach() {
	qp.sendCQ.attach(&qp.send.workQueue, qp.number, abi.EFASendQueue)
	qp.recvCQ.attach(&qp.recv.workQueue, qp.number, abi.EFARecvQueue)
	qp.send.Budgeted = qp.send.budget != nil
}

func (qp *queuePair) Detach() {
	qp.sendCQ.detach(&qp.send.workQueue, qp.number, abi.EFASendQueue)
	qp.recvCQ.detach(&qp.recv.workQueue, qp.number, abi.EFARecvQueue)
}

func (qp *queuePair) Reset() {
	qp.send.refund()
	qp.send.Reset()
	qp.recv.refund()
	qp.recv.Reset()
	qp.recv.produced = 0
}

func (qp *queuePair) Destroy() error {
	if err := qp.QP.Destroy(); err != nil {
		return err
	}
	// An error here would make the caller destroy the QP's handle again, which by then may be
	// another object's. A registration that stays behind shows when its PD is closed.
	_ = qp.anchorMR.Destroy()
	return nil
}

func (qp *queuePair) Release() { qp.memory.Unmap() }
