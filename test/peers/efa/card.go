// Package efa sets providers/efa beside the stock libefa, on a pretend kernel: it compares what
// they write for the device, byte for byte, and times them.
package efa

// #include <rdma/efa-abi.h>
// #include <rdma/ib_user_ioctl_cmds.h>
// #include <rdma/ib_user_ioctl_verbs.h>
import "C"

import (
	"encoding/binary"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/goverbs/goverbs/test/peers/internal/pretend"
	"github.com/goverbs/goverbs/test/peers/internal/rig"
)

var le = binary.LittleEndian

const (
	deviceName = "efa_0"
	mtu        = 8928
	inlineSize = 32
	sendSGEs   = 2
	recvSGEs   = 2
	minSends   = 32
	maxDepth   = 4096
	maxBatch   = 16
	maxRDMA    = 1 << 30

	descriptorSize     = 64
	recvDescriptorSize = 16
	doorbellSize       = 4
	shortEntrySize     = 16 // of a CQ; a long entry goes on with the high half of a write's length
	lengthOffset       = 6

	// Neither rings nor doorbells start their pages.
	ringOffset     = 0x140
	doorbellOffset = 0x24

	capRDMAWrite = 1 << 5 // newer than the system's headers
)

// pretendDevice describes an adapter whose CQs have so many sub-CQs. One with writes has longer entries in them.
func pretendDevice(subCQs int, writes bool) pretend.Device {
	return pretend.Device{
		Name: deviceName, DriverID: C.RDMA_DRIVER_EFA, Vendor: 0x1d0f, Part: 0xefa1,
		Limits: pretend.Limits{QueueDepth: maxDepth, SGEs: sendSGEs, ReadSGEs: 1},
		MTU:    4096, MaxMessageSize: mtu,
		NewDriver: func(c *pretend.Context) pretend.Driver { return &card{context: c, subCQs: subCQs, writes: writes} },
	}
}

// A card is the device's side of one context.
type card struct {
	context *pretend.Context
	subCQs  int
	writes  bool
	cqs     []*cardCQ
	qps     []*cardQP
	entry   []byte // what completeNext returned last
}

type cardCQ struct {
	handle           uint32
	ring, doorbell   []byte
	depth, entrySize int
	produced         []int
}

type cardQP struct {
	number     uint16
	command    C.struct_efa_ibv_create_qp
	send, recv cardQueue
}

type queueKind uint8

const (
	sendQueue queueKind = 1
	recvQueue queueKind = 2
)

type cardQueue struct {
	kind           queueKind
	qp             uint16
	ring, doorbell []byte
	cq             *cardCQ
	subCQ          int
	fetched        int
}

func (c *card) Serve(call *pretend.Call) error {
	switch call.Verb {
	case pretend.GetContext:
		pretend.Encode(call.Out, C.struct_efa_ibv_alloc_ucontext_resp{
			cmds_supp_udata_mask: C.EFA_USER_CMDS_SUPP_UDATA_QUERY_DEVICE | C.EFA_USER_CMDS_SUPP_UDATA_CREATE_AH,
			sub_cqs_per_cq:       C.__u16(c.subCQs), inline_buf_size: inlineSize,
			max_llq_size: maxDepth * descriptorSize, max_tx_batch: maxBatch, min_sq_wr: minSends,
		})
	case pretend.QueryDevice:
		var writes C.__u32
		if c.writes {
			writes = capRDMAWrite
		}
		pretend.Encode(call.Out, C.struct_efa_ibv_ex_query_device_resp{
			max_sq_wr: maxDepth, max_rq_wr: maxDepth, max_sq_sge: sendSGEs, max_rq_sge: recvSGEs,
			max_rdma_size: maxRDMA,
			device_caps: C.EFA_QUERY_DEVICE_CAPS_RDMA_READ | C.EFA_QUERY_DEVICE_CAPS_RNR_RETRY |
				C.EFA_QUERY_DEVICE_CAPS_CQ_NOTIFICATIONS | writes,
		})
	case pretend.CreateAH:
		pretend.Encode(call.Out, C.struct_efa_ibv_create_ah_resp{efa_address_handle: C.__u16(call.Object.Number)})
	case pretend.CreateCQ:
		return c.createCQ(call)
	case pretend.CreateQP:
		return c.createQP(call)
	case pretend.DriverMethod:
		return unix.EPROTONOSUPPORT
	default:
	}
	return nil
}

// area sets aside size bytes at an offset within their first page. It adds to *err.
func (c *card) area(offset, size int, err *error) (key C.__u64, view []byte) {
	at, view, mapErr := c.context.Map(offset + size)
	if *err = errors.Join(*err, mapErr); mapErr != nil {
		return 0, nil
	}
	return C.__u64(at), view[offset:]
}

func (c *card) createCQ(call *pretend.Call) (err error) {
	cmd := pretend.Decode[C.struct_efa_ibv_create_cq](call.In)
	cq := &cardCQ{
		handle: call.Object.Handle, depth: int(call.Object.Depth), entrySize: int(cmd.cq_entry_size),
		produced: make([]int, cmd.num_sub_cqs),
	}
	size := cq.depth * cq.entrySize * len(cq.produced)
	resp := C.struct_efa_ibv_create_cq_resp{q_mmap_size: wholePages(size)}
	resp.q_mmap_key, cq.ring = c.area(0, size, &err)
	if cmd.flags&C.EFA_CREATE_CQ_WITH_COMPLETION_CHANNEL != 0 {
		resp.comp_mask, resp.db_off = C.EFA_CREATE_CQ_RESP_DB_OFF, doorbellOffset
		resp.db_mmap_key, cq.doorbell = c.area(doorbellOffset, doorbellSize, &err)
	}
	c.cqs = append(c.cqs, cq)
	pretend.Encode(call.Out, resp)
	return err
}

func wholePages(size int) C.__u64 {
	page := os.Getpagesize()
	return C.__u64((size + page - 1) / page * page)
}

func (c *card) createQP(call *pretend.Call) (err error) {
	qp := &cardQP{number: uint16(call.Object.Number), command: pretend.Decode[C.struct_efa_ibv_create_qp](call.In)}
	pretend.Encode(call.Output(C.UVERBS_ATTR_CREATE_QP_RESP_QP_NUM), uint32(qp.number)) // EFA's have 16 bits.
	qp.send = c.newQueue(sendQueue, qp.number, call.Word(C.UVERBS_ATTR_CREATE_QP_SEND_CQ_HANDLE))
	qp.recv = c.newQueue(recvQueue, qp.number, call.Word(C.UVERBS_ATTR_CREATE_QP_RECV_CQ_HANDLE))
	resp := C.struct_efa_ibv_create_qp_resp{
		llq_desc_offset: ringOffset, sq_db_offset: doorbellOffset, rq_db_offset: 2 * doorbellOffset,
		rq_mmap_size:    wholePages(int(qp.command.rq_ring_size)),
		send_sub_cq_idx: C.__u16(qp.send.subCQ), recv_sub_cq_idx: C.__u16(qp.recv.subCQ),
	}
	resp.llq_desc_mmap_key, qp.send.ring = c.area(ringOffset, int(qp.command.sq_ring_size), &err)
	resp.sq_db_mmap_key, qp.send.doorbell = c.area(doorbellOffset, doorbellSize, &err)
	resp.rq_mmap_key, qp.recv.ring = c.area(0, int(qp.command.rq_ring_size), &err)
	resp.rq_db_mmap_key, qp.recv.doorbell = c.area(2*doorbellOffset, doorbellSize, &err)
	c.qps = append(c.qps, qp)
	pretend.Encode(call.Out, resp)
	return err
}

func (c *card) newQueue(kind queueKind, qp uint16, cqHandle uint64) cardQueue {
	q := cardQueue{kind: kind, qp: qp, subCQ: (len(c.qps) + int(kind)) % c.subCQs}
	for _, cq := range c.cqs {
		if uint64(cq.handle) == cqHandle {
			q.cq = cq
		}
	}
	return q
}

// next takes the next descriptor that the doorbell has announced. It returns nil if there is none.
func (q *cardQueue) next() []byte {
	if uint16(q.fetched) == le.Uint16(q.doorbell) {
		return nil
	}
	size := q.descriptorSize()
	q.fetched++
	return q.ring[(q.fetched-1)*size%len(q.ring):][:size]
}

func (q *cardQueue) descriptorSize() int {
	if q.kind == recvQueue {
		return recvDescriptorSize
	}
	return descriptorSize
}

// requestID returns the two bytes of a descriptor that its completion echoes.
func (q *cardQueue) requestID(descriptor []byte) []byte {
	if q.kind == recvQueue {
		return descriptor[8:10]
	}
	return descriptor[:2]
}

// starts reports whether a descriptor is the first of its request.
func (q *cardQueue) starts(descriptor []byte) bool {
	const recvFirst = 1 << 30
	return q.kind == sendQueue || le.Uint32(descriptor[12:])&recvFirst != 0
}

// An operation is the device's code for one. That of a send is zero.
type operation uint8

const operationWrite operation = 2

// A fetched is what the device needs of a request to complete it.
type fetched struct {
	id        uint16
	operation operation
}

func (q *cardQueue) request(descriptor []byte) fetched {
	const operationMask = 0xf
	r := fetched{id: le.Uint16(q.requestID(descriptor))}
	if q.kind == sendQueue {
		r.operation = operation(descriptor[2] & operationMask)
	}
	return r
}

// fetch returns the requests that were posted since the last call.
func (q *cardQueue) fetch() (requests []fetched) {
	for d := q.next(); d != nil; d = q.next() {
		if q.starts(d) {
			requests = append(requests, q.request(d))
		}
	}
	return requests
}

// CompleteSend and CompleteReceive make the card a [rig.Card].

func (c *card) CompleteSend(qp *pretend.Object) []byte    { return c.completeNext(&c.qp(qp).send) }
func (c *card) CompleteReceive(qp *pretend.Object) []byte { return c.completeNext(&c.qp(qp).recv) }

func (c *card) qp(o *pretend.Object) *cardQP { return c.qps[uint16(o.Number)-c.qps[0].number] }

// completeNext leaves the request id out of what it returns, since that is the library's to choose.
func (c *card) completeNext(q *cardQueue) []byte {
	d := q.next()
	if d == nil {
		return nil
	}
	r := q.request(d)
	q.complete(r.id, outcome{operation: r.operation, length: rig.ReceivedLength})
	c.entry = append(c.entry[:0], d...)
	clear(q.requestID(c.entry))
	return c.entry
}

// An outcome is what a completion entry says beside its request's id.
type outcome struct {
	status       uint8
	operation    operation
	length, imm  uint32
	ah, sourceQP uint16
	hasImm       bool
}

// complete returns the entry that it wrote.
func (q *cardQueue) complete(id uint16, o outcome) []byte {
	cq := q.cq
	count := cq.produced[q.subCQ]
	cq.produced[q.subCQ]++
	e := cq.ring[(q.subCQ*cq.depth+count%cq.depth)*cq.entrySize:][:cq.entrySize]
	le.PutUint16(e, id)
	e[2], e[3] = o.status, byte(o.operation)<<4|byte(q.kind)<<1|byte(1-count/cq.depth%2)
	if o.hasImm {
		e[3] |= 1 << 3
	}
	le.PutUint16(e[4:], q.qp)
	le.PutUint16(e[lengthOffset:], uint16(o.length))
	le.PutUint16(e[8:], o.ah)
	le.PutUint16(e[10:], o.sourceQP)
	le.PutUint32(e[12:], o.imm)
	if len(e) > shortEntrySize {
		le.PutUint16(e[shortEntrySize:], uint16(o.length>>16))
	}
	return e
}
