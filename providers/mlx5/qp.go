package mlx5

import (
	"errors"
	"fmt"
	"os"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/internal/sys/kernel"
)

// eceVersion1 lets firmware that has them negotiate connection options.
const eceVersion1 = 1 << 28

type qp struct {
	kernel.QP
	device *device
	kind   driver.QPType
	key    key

	memory   []byte // both rings
	record   *record
	register *register

	send           *sendQueue
	recv           *recvQueue // nil with an SRQ
	receiver       receiver
	sendCQ, recvCQ *cq
}

func (d *device) CreateQP(s driver.QPSpec) (driver.QP, error) {
	q := &qp{device: d, kind: s.Type, key: d.getIndex()}
	q.sendCQ, _ = s.SendCQ.(*cq)
	q.recvCQ, _ = s.RecvCQ.(*cq)
	q.receiver.shared, _ = s.SRQ.(*srq)
	q.receiver.kind = s.Type
	if err := q.create(&s); err != nil {
		q.send = nil
		q.Release()
		return nil, err
	}
	return q, nil
}

func (q *qp) create(s *driver.QPSpec) error {
	d := q.device
	cmd := abi.Mlx5CreateQP{Uidx: q.key.userIndex()}
	if d.context.CompMask&abi.Mlx5AllocUcontextRespMaskECE != 0 {
		cmd.ECEOptions = eceVersion1
	}
	if q.kind == driver.DCTarget {
		cmd.Flags, *cmd.AccessKey() = abi.Mlx5QPFlagTypeDCT, s.DCKey
	} else if err := q.makeQueues(s, &cmd); err != nil {
		return err
	}
	var resp abi.Mlx5CreateQPResp
	created, err := d.Kernel.CreateQP(*s, kernel.Payload{In: kernel.Bytes(&cmd), Out: kernel.Bytes(&resp)})
	if err != nil {
		return err
	}
	q.QP = created
	if q.kind != driver.DCTarget {
		q.setNumber(created.Number())
	}
	return nil
}

// makeQueues allocates the rings and doorbells, and describes them in cmd.
func (q *qp) makeQueues(s *driver.QPSpec, cmd *abi.Mlx5CreateQP) error {
	d := q.device
	g, err := d.limits().geometry(s)
	if err != nil {
		return err
	}
	// The send ring follows the receive ring. A raw packet QP is two objects
	// to the device, and each starts on a page.
	sendStart := g.recvBytes()
	if q.kind == driver.RawPacket {
		sendStart = roundUp(sendStart, os.Getpagesize())
	}
	if q.memory, err = mapPages(sendStart + g.sendBytes()); err != nil {
		return err
	}
	if q.record, err = d.records.get(); err != nil {
		return err
	}
	if g.recvEntries > 0 {
		q.recv = newRecvQueue(s, q.memory[:g.recvBytes()], g.recvSize, q.record)
		cmd.RQWQECount, cmd.RQWQEShift = uint32(g.recvEntries), log2(g.recvSize)
	}
	q.register = &d.uars.plain
	if g.sendBlocks > 0 {
		if !s.OwnDoorbell {
			q.register = d.uars.get()
		} else if q.register, err = d.uars.getOwn(); err != nil {
			return err
		}
		q.send = q.newSendQueue(s, q.memory[sendStart:][:g.sendBytes()])
		cmd.SQWQECount = uint32(g.sendBlocks)
	}
	cmd.BufAddr, cmd.DBAddr = kernel.Address(q.memory), addressOf(q.record)
	cmd.Flags, cmd.BFRegIndex = abi.Mlx5QPFlagUARPageIndex, q.register.page
	if s.ScatterToCQE {
		cmd.Flags |= abi.Mlx5QPFlagScatterCQE
	}
	if q.kind == driver.DCInitiator {
		cmd.Flags |= abi.Mlx5QPFlagTypeDCI
	}
	if q.kind == driver.RawPacket {
		cmd.SQBufAddr = cmd.BufAddr + uint64(sendStart)
	}
	return nil
}

func (q *qp) setNumber(number uint32) {
	q.receiver.number = number
	if q.send != nil {
		q.send.SetNumber(number)
	}
	if !q.device.indexed() {
		q.key = key(number)
	}
}

func (q *qp) Number() uint32 { return q.receiver.number }

func (q *qp) SendQueue() driver.SendQueue {
	if q.send == nil {
		return nil
	}
	return q.send
}

func (q *qp) RecvQueue() driver.RecvQueue {
	if q.recv == nil {
		return nil
	}
	return q.recv
}

func (q *qp) Modify(a *driver.QPAttr) error {
	if a.MovesTo(driver.StateSQD) { // to which the kernel says only EINVAL
		return fmt.Errorf("mlx5 cannot pause a send queue in SQD: %w", errors.ErrUnsupported)
	}
	if q.kind == driver.DCTarget {
		return q.modifyTarget(a)
	}
	raw := q.kind == driver.RawPacket && q.recv != nil
	if raw && a.MovesTo(driver.StateError) {
		q.recv.reveal() // the device flushes only what it knows of
	}
	if err := q.QP.Modify(a); err != nil {
		return err
	}
	if raw && a.MovesTo(driver.StateRTR) {
		q.recv.reveal()
	}
	return nil
}

// modifyTarget moves a DC target, which the device creates only at RTR.
func (q *qp) modifyTarget(a *driver.QPAttr) error {
	var resp abi.Mlx5ModifyQPResp
	err := q.ModifyWith(a, kernel.Payload{In: kernel.Bytes(&abi.Mlx5ModifyQP{}), Out: kernel.Bytes(&resp)})
	if err == nil && a.MovesTo(driver.StateRTR) {
		q.setNumber(resp.Dctn)
	}
	return err
}

func (q *qp) receives() bool {
	return q.recvCQ != nil && (q.recv != nil || q.receiver.shared != nil)
}

func (q *qp) Attach() {
	if q.send != nil {
		q.sendCQ.senders.Add(uint32(q.key), q.send.SendLane)
	}
	if q.recv != nil {
		q.receiver.own = q.recv.RecvLane
	}
	if q.receives() {
		q.recvCQ.addReceiver(q.key, q.receiver)
	}
}

func (q *qp) Detach() {
	if q.send != nil {
		q.sendCQ.senders.Remove(uint32(q.key))
	}
	if q.receives() {
		q.recvCQ.receivers.Remove(uint32(q.key))
	}
}

func (q *qp) Reset() {
	if q.send != nil {
		q.send.Reset()
	}
	if q.recv != nil {
		q.recv.reset()
	}
}

func (q *qp) Release() {
	q.device.putIndex(q.key)
	q.device.records.put(q.record)
	q.device.uars.put(q.register)
	if q.send == nil { // or else an open batch may still write to it
		kernel.Unmap(q.memory)
	}
}
