package verbs

// #include "verbs.h"
import "C"

import (
	"math/bits"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"
)

// A QPType is a transport.
type QPType uint32

// The transports.
const (
	RC        QPType = C.IBV_QPT_RC
	UC        QPType = C.IBV_QPT_UC
	UD        QPType = C.IBV_QPT_UD
	RawPacket QPType = C.IBV_QPT_RAW_PACKET
	XRCSend   QPType = C.IBV_QPT_XRC_SEND
	XRCRecv   QPType = C.IBV_QPT_XRC_RECV
	Vendor    QPType = C.IBV_QPT_DRIVER
)

// A QPConfig describes a queue pair.
type QPConfig struct {
	Type                 QPType
	SendCQ, RecvCQ       *CQ
	SRQ                  *SRQ
	SendDepth, RecvDepth int
	SendSGEs, RecvSGEs   int
	Inline, TSOHeader    int

	// Built lists the operations that [QP.Build] will be given.
	Built []Opcode

	// Create, if set, stands in for ibv_create_qp_ex. It is given a struct
	// ibv_qp_init_attr_ex and returns a struct ibv_qp, or nil and errno.
	Create func(attr unsafe.Pointer) (unsafe.Pointer, error)

	// Addresser, if set, is the C function of that type in verbs.h.
	Addresser unsafe.Pointer
}

// A QP is a queue pair.
type QP struct {
	// Granted is the configuration, with the sizes that the provider reported.
	Granted QPConfig

	device  *Device
	c       *C.struct_ibv_qp
	scratch []C.struct_request
}

func (d *Device) initAttr(cfg QPConfig) C.struct_ibv_qp_init_attr_ex {
	attr := C.struct_ibv_qp_init_attr_ex{
		qp_type: C.enum_ibv_qp_type(cfg.Type), comp_mask: C.IBV_QP_INIT_ATTR_PD, pd: d.pd,
		cap: C.struct_ibv_qp_cap{
			max_send_wr: C.uint32_t(cfg.SendDepth), max_send_sge: C.uint32_t(cfg.SendSGEs),
			max_recv_wr: C.uint32_t(cfg.RecvDepth), max_recv_sge: C.uint32_t(cfg.RecvSGEs),
			max_inline_data: C.uint32_t(cfg.Inline),
		},
	}
	if cfg.Type == XRCRecv {
		attr.comp_mask, attr.xrcd = C.IBV_QP_INIT_ATTR_XRCD, d.domain()
	}
	if cfg.SendCQ != nil {
		attr.send_cq = cfg.SendCQ.c
	}
	if cfg.RecvCQ != nil {
		attr.recv_cq = cfg.RecvCQ.c
	}
	if cfg.SRQ != nil {
		attr.srq = cfg.SRQ.c
	}
	if cfg.TSOHeader > 0 {
		attr.comp_mask |= C.IBV_QP_INIT_ATTR_MAX_TSO_HEADER
		attr.max_tso_header = C.uint16_t(cfg.TSOHeader)
	}
	for _, op := range cfg.Built {
		attr.comp_mask |= C.IBV_QP_INIT_ATTR_SEND_OPS_FLAGS
		attr.send_ops_flags |= 1 << op
	}
	return attr
}

// CreateQP creates a queue pair in the reset state.
func (d *Device) CreateQP(cfg QPConfig) *QP {
	d.tb.Helper()
	attr := d.initAttr(cfg)
	create := cfg.Create
	if create == nil {
		create = func(unsafe.Pointer) (unsafe.Pointer, error) {
			qp, err := C.ibv_create_qp_ex(d.context, &attr)
			return unsafe.Pointer(qp), err
		}
	}
	pointer, err := create(unsafe.Pointer(&attr))
	qp := (*C.struct_ibv_qp)(pointer)
	own(d, "QP", qp, err, func() C.int { return C.ibv_destroy_qp(qp) })
	cfg.SendDepth, cfg.SendSGEs = int(attr.cap.max_send_wr), int(attr.cap.max_send_sge)
	cfg.RecvDepth, cfg.RecvSGEs = int(attr.cap.max_recv_wr), int(attr.cap.max_recv_sge)
	cfg.Inline = int(attr.cap.max_inline_data)
	return &QP{Granted: cfg, device: d, c: qp}
}

// Pointer returns the struct ibv_qp.
func (q *QP) Pointer() unsafe.Pointer { return unsafe.Pointer(q.c) }

// Number returns the QP's number.
func (q *QP) Number() uint32 { return uint32(q.c.qp_num) }

// A State is a state of a QP.
type State uint32

// The states.
const (
	Reset State = C.IBV_QPS_RESET
	Init  State = C.IBV_QPS_INIT
	RTR   State = C.IBV_QPS_RTR
	RTS   State = C.IBV_QPS_RTS
)

// Enter walks through states with no attribute but the port. Only a pretend
// kernel accepts that.
func (q *QP) Enter(states ...State) {
	q.device.tb.Helper()
	for _, s := range states {
		q.modify(s, C.IBV_QP_PORT, C.struct_ibv_qp_attr{port_num: 1})
	}
}

// Receive enters RTR as Enter does, with a path MTU unless that is zero.
func (q *QP) Receive(mtu int) {
	q.device.tb.Helper()
	mask := C.int(C.IBV_QP_PORT)
	if mtu != 0 {
		mask |= C.IBV_QP_PATH_MTU
	}
	q.modify(RTR, mask, C.struct_ibv_qp_attr{port_num: 1, path_mtu: mtuCode(mtu)})
}

// Send enters RTS as Enter does, with a first PSN.
func (q *QP) Send(psn uint32) {
	q.device.tb.Helper()
	q.modify(RTS, C.IBV_QP_PORT|C.IBV_QP_SQ_PSN, C.struct_ibv_qp_attr{port_num: 1, sq_psn: C.uint32_t(psn)})
}

func mtuCode(bytes int) C.enum_ibv_mtu { return C.enum_ibv_mtu(bits.Len(uint(bytes) / 256)) }

func (q *QP) modify(s State, mask C.int, attr C.struct_ibv_qp_attr) {
	q.device.tb.Helper()
	attr.qp_state = C.enum_ibv_qp_state(s)
	require.NoError(q.device.tb, errno(C.ibv_modify_qp(q.c, &attr, mask|C.IBV_QP_STATE)), "move a QP to state %d", s)
}

// A Connection is what an RC QP needs to reach its peer.
type Connection struct {
	Path             Path
	QP               uint32
	SendPSN, RecvPSN uint32
	MTU              int
}

const ackTimeout = 18

// AckTimeout is how long a connected QP waits before it sends again: about a second.
const AckTimeout = 4096 * time.Nanosecond << ackTimeout

// Connect takes a new RC QP to RTS.
func (q *QP) Connect(c Connection) {
	q.device.tb.Helper()
	const (
		reads    = 16
		rnrTimer = 12 // 0.64 ms
		retries  = 6
		forever  = 7
	)
	attr := C.struct_ibv_qp_attr{
		port_num: 1, qp_access_flags: C.uint(RemoteWrite | RemoteRead | RemoteAtomic),
		ah_attr: c.Path.attr(), path_mtu: mtuCode(c.MTU), dest_qp_num: C.uint32_t(c.QP),
		rq_psn: C.uint32_t(c.RecvPSN), sq_psn: C.uint32_t(c.SendPSN), max_dest_rd_atomic: reads, max_rd_atomic: reads,
		min_rnr_timer: rnrTimer, timeout: ackTimeout, retry_cnt: retries, rnr_retry: forever,
	}
	q.modify(Init, C.IBV_QP_PKEY_INDEX|C.IBV_QP_PORT|C.IBV_QP_ACCESS_FLAGS, attr)
	q.modify(RTR, C.IBV_QP_AV|C.IBV_QP_PATH_MTU|C.IBV_QP_DEST_QPN|C.IBV_QP_RQ_PSN|
		C.IBV_QP_MAX_DEST_RD_ATOMIC|C.IBV_QP_MIN_RNR_TIMER, attr)
	q.modify(RTS, C.IBV_QP_SQ_PSN|C.IBV_QP_TIMEOUT|C.IBV_QP_RETRY_CNT|C.IBV_QP_RNR_RETRY|C.IBV_QP_MAX_QP_RD_ATOMIC,
		attr)
}

// An SRQ is a shared receive queue.
type SRQ struct {
	// Depth is what the provider reported.
	Depth int
	c     *C.struct_ibv_srq
}

// CreateSRQ creates a shared receive queue, for XRC if it is given a CQ.
func (d *Device) CreateSRQ(depth, sges int, cq *CQ) *SRQ {
	d.tb.Helper()
	attr := C.struct_ibv_srq_init_attr_ex{
		attr:      C.struct_ibv_srq_attr{max_wr: C.uint32_t(depth), max_sge: C.uint32_t(sges)},
		comp_mask: C.IBV_SRQ_INIT_ATTR_TYPE | C.IBV_SRQ_INIT_ATTR_PD, srq_type: C.IBV_SRQT_BASIC, pd: d.pd,
	}
	if cq != nil {
		attr.comp_mask |= C.IBV_SRQ_INIT_ATTR_XRCD | C.IBV_SRQ_INIT_ATTR_CQ
		attr.srq_type, attr.xrcd, attr.cq = C.IBV_SRQT_XRC, d.domain(), cq.c
	}
	srq, err := C.ibv_create_srq_ex(d.context, &attr)
	own(d, "SRQ", srq, err, func() C.int { return C.ibv_destroy_srq(srq) })
	return &SRQ{Depth: int(attr.attr.max_wr), c: srq}
}

// Pointer returns the struct ibv_srq.
func (s *SRQ) Pointer() unsafe.Pointer { return unsafe.Pointer(s.c) }
