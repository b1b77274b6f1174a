package verbs

// #include "verbs.h"
import "C"

import (
	"encoding/binary"
	"fmt"
	"unsafe"
)

// A CQ is a completion queue.
type CQ struct {
	c       *C.struct_ibv_cq
	scratch []C.struct_ibv_wc
}

// CreateCQ creates a queue that is only polled.
func (d *Device) CreateCQ(depth int) *CQ {
	d.tb.Helper()
	return d.createCQ(depth, nil)
}

// CreateEventCQ creates a queue with a completion channel of its own.
func (d *Device) CreateEventCQ(depth int) *CQ {
	d.tb.Helper()
	channel, err := C.ibv_create_comp_channel(d.context)
	own(d, "channel", channel, err, func() C.int { return C.ibv_destroy_comp_channel(channel) })
	return d.createCQ(depth, channel)
}

func (d *Device) createCQ(depth int, channel *C.struct_ibv_comp_channel) *CQ {
	d.tb.Helper()
	cq, err := C.ibv_create_cq(d.context, C.int(depth), nil, channel, 0)
	return d.adoptCQ(cq, err)
}

// CreateExtendedCQ creates a queue that ibv_start_poll accepts, as well as
// ibv_poll_cq. In a thread domain it is declared single-threaded.
func (d *Device) CreateExtendedCQ(depth int) *CQ {
	d.tb.Helper()
	attr := C.struct_ibv_cq_init_attr_ex{cqe: C.uint32_t(depth), wc_flags: C.IBV_WC_EX_WITH_BYTE_LEN}
	if d.threadDomain {
		attr.comp_mask = C.IBV_CQ_INIT_ATTR_MASK_FLAGS | C.IBV_CQ_INIT_ATTR_MASK_PD
		attr.flags, attr.parent_domain = C.IBV_CREATE_CQ_ATTR_SINGLE_THREADED, d.pd
	}
	cq, err := C.ibv_create_cq_ex(d.context, &attr)
	return d.adoptCQ(C.ibv_cq_ex_to_cq(cq), err)
}

func (d *Device) adoptCQ(cq *C.struct_ibv_cq, err error) *CQ {
	d.tb.Helper()
	own(d, "CQ", cq, err, func() C.int { return C.ibv_destroy_cq(cq) })
	return &CQ{c: cq}
}

// Pointer returns the struct ibv_cq.
func (q *CQ) Pointer() unsafe.Pointer { return unsafe.Pointer(q.c) }

// Arm calls ibv_req_notify_cq.
func (q *CQ) Arm(solicitedOnly bool) error {
	return errno(C.ibv_req_notify_cq(q.c, truth(solicitedOnly)))
}

// TakeEvent waits for the CQ's next event and acknowledges it.
func (q *CQ) TakeEvent() error {
	var cq *C.struct_ibv_cq
	var context unsafe.Pointer
	if result, err := C.ibv_get_cq_event(q.c.channel, &cq, &context); result != 0 {
		return err
	}
	C.ibv_ack_cq_events(cq, 1)
	return nil
}

// Resize calls ibv_resize_cq.
func (q *CQ) Resize(depth int) error { return errno(C.ibv_resize_cq(q.c, C.int(depth))) }

func truth(b bool) C.int {
	if b {
		return 1
	}
	return 0
}

// Completed is the operation that a completion reports.
type Completed uint32

// The operations.
const (
	CompletedSend         Completed = C.IBV_WC_SEND
	CompletedWrite        Completed = C.IBV_WC_RDMA_WRITE
	CompletedRead         Completed = C.IBV_WC_RDMA_READ
	CompletedCompareSwap  Completed = C.IBV_WC_COMP_SWAP
	CompletedFetchAdd     Completed = C.IBV_WC_FETCH_ADD
	CompletedBind         Completed = C.IBV_WC_BIND_MW
	CompletedInvalidate   Completed = C.IBV_WC_LOCAL_INV
	CompletedTSO          Completed = C.IBV_WC_TSO
	CompletedRecv         Completed = C.IBV_WC_RECV
	CompletedRecvWriteImm Completed = C.IBV_WC_RECV_RDMA_WITH_IMM
)

// A Completion is a struct ibv_wc. What the provider leaves unwritten is zero.
type Completion struct {
	ID                             uint64
	Status, Vendor                 uint32
	Op                             Completed
	Len                            uint32
	Imm                            uint32 // in host order; or the invalidated key
	QP, SourceQP                   uint32
	SourceLID, PKeyIndex           uint16
	SL, PathBits                   uint8
	HasGRH, HasImm, HasInvalidated bool
	ChecksumOK                     bool
}

// Poll calls ibv_poll_cq for up to n completions.
func (q *CQ) Poll(n int) ([]Completion, error) {
	q.scratch = append(q.scratch[:0], make([]C.struct_ibv_wc, n)...)
	got := C.ibv_poll_cq(q.c, C.int(n), &q.scratch[0])
	if got < 0 {
		return nil, fmt.Errorf("ibv_poll_cq returned %d", got)
	}
	cs := make([]Completion, got)
	for i := range cs {
		cs[i] = completion(&q.scratch[i])
	}
	return cs, nil
}

func completion(wc *C.struct_ibv_wc) Completion {
	c := Completion{
		ID: uint64(wc.wr_id), Status: wc.status, Vendor: uint32(wc.vendor_err), Op: Completed(wc.opcode),
		Len: uint32(wc.byte_len), QP: uint32(wc.qp_num), SourceQP: uint32(wc.src_qp),
		SourceLID: uint16(wc.slid), PKeyIndex: uint16(wc.pkey_index), SL: uint8(wc.sl),
		PathBits: uint8(wc.dlid_path_bits),
		HasGRH:   wc.wc_flags&C.IBV_WC_GRH != 0, ChecksumOK: wc.wc_flags&C.IBV_WC_IP_CSUM_OK != 0,
		HasImm: wc.wc_flags&C.IBV_WC_WITH_IMM != 0, HasInvalidated: wc.wc_flags&C.IBV_WC_WITH_INV != 0,
	}
	c.Imm = binary.NativeEndian.Uint32(wc.anon0[:])
	if c.HasImm {
		c.Imm = binary.BigEndian.Uint32(wc.anon0[:])
	}
	return c
}
