package verbs

// #include "verbs.h"
import "C"

// An Opcode is the operation of a request.
type Opcode uint32

// The operations.
const (
	Send           Opcode = C.IBV_WR_SEND
	SendImm        Opcode = C.IBV_WR_SEND_WITH_IMM
	SendInvalidate Opcode = C.IBV_WR_SEND_WITH_INV
	Write          Opcode = C.IBV_WR_RDMA_WRITE
	WriteImm       Opcode = C.IBV_WR_RDMA_WRITE_WITH_IMM
	Read           Opcode = C.IBV_WR_RDMA_READ
	CompareSwap    Opcode = C.IBV_WR_ATOMIC_CMP_AND_SWP
	FetchAdd       Opcode = C.IBV_WR_ATOMIC_FETCH_AND_ADD
	Bind           Opcode = C.IBV_WR_BIND_MW
	Invalidate     Opcode = C.IBV_WR_LOCAL_INV
	TSO            Opcode = C.IBV_WR_TSO
)

// Flags change how a request is done.
type Flags uint32

// The flags.
const (
	Signaled  Flags = C.IBV_SEND_SIGNALED
	Solicited Flags = C.IBV_SEND_SOLICITED
	Fence     Flags = C.IBV_SEND_FENCE
	Inline    Flags = C.IBV_SEND_INLINE
	Checksum  Flags = C.IBV_SEND_IP_CSUM
)

// An SGE is a range of a [Buffer].
type SGE struct {
	Addr     uint64
	Len, Key uint32
}

// A Request is any request of a send queue.
type Request struct {
	ID     uint64
	Opcode Opcode
	Flags  Flags
	SGEs   []SGE  // with [Inline], the data
	Imm    uint32 // in host order; or the key to invalidate

	RemoteAddr       uint64
	RKey             uint32 // of a [Bind], the new key
	CompareAdd, Swap uint64

	AH                        *AH
	RemoteQP, QKey, RemoteSRQ uint32
	DCKey                     uint64

	Binding Binding

	Header []byte // of a [TSO], in a [Buffer]
	MSS    uint16
}

// A Binding puts a window over a part of a region.
type Binding struct {
	MW          *MW
	MR          *MR
	Offset, Len int
	Access      Access
}

func (b Binding) info() C.struct_ibv_mw_bind_info {
	if b.MR == nil {
		return C.struct_ibv_mw_bind_info{}
	}
	return C.struct_ibv_mw_bind_info{
		mr: b.MR.c, addr: C.uint64_t(b.MR.SGE(b.Offset, b.Len).Addr),
		length: C.uint64_t(b.Len), mw_access_flags: C.uint(b.Access),
	}
}

func (r *Request) flat() C.struct_request {
	c := C.struct_request{
		id: C.uint64_t(r.ID), opcode: C.enum_ibv_wr_opcode(r.Opcode), flags: C.uint(r.Flags),
		num_sge: C.int(len(r.SGEs)), imm: C.uint32_t(r.Imm),
		remote_addr: C.uint64_t(r.RemoteAddr), rkey: C.uint32_t(r.RKey),
		compare_add: C.uint64_t(r.CompareAdd), swap: C.uint64_t(r.Swap),
		remote_qp: C.uint32_t(r.RemoteQP), qkey: C.uint32_t(r.QKey),
		remote_srq: C.uint32_t(r.RemoteSRQ), dc_key: C.uint64_t(r.DCKey), bind: r.Binding.info(),
		header: C.uintptr_t(Address(r.Header)), header_size: C.uint16_t(len(r.Header)), mss: C.uint16_t(r.MSS),
	}
	for i, s := range r.SGEs {
		c.sges[i] = C.struct_ibv_sge{addr: C.uint64_t(s.Addr), length: C.uint32_t(s.Len), lkey: C.uint32_t(s.Key)}
	}
	if r.AH != nil {
		c.ah = r.AH.c
	}
	if r.Binding.MW != nil {
		c.mw = r.Binding.MW.c
	}
	return c
}

func (q *QP) flatten(batch []Request) *C.struct_request {
	q.scratch = q.scratch[:0]
	for i := range batch {
		q.scratch = append(q.scratch, batch[i].flat())
	}
	return &q.scratch[0]
}

// Post posts one or more requests with ibv_post_send.
func (q *QP) Post(batch ...Request) error {
	return errno(C.post_list(q.c, q.flatten(batch), C.int(len(batch))))
}

// Build posts one or more requests with the ibv_wr functions.
func (q *QP) Build(batch ...Request) error { return q.build(batch, false) }

// Abandon builds one or more requests and calls ibv_wr_abort.
func (q *QP) Abandon(batch ...Request) error { return q.build(batch, true) }

func (q *QP) build(batch []Request, abort bool) error {
	return errno(C.post_built(q.c, q.flatten(batch), C.int(len(batch)), C.addresser(q.Granted.Addresser), truth(abort)))
}

// BindType1 calls ibv_bind_mw, which picks the window's new key.
func (q *QP) BindType1(id uint64, flags Flags, b Binding) error {
	bind := C.struct_ibv_mw_bind{wr_id: C.uint64_t(id), send_flags: C.uint(flags), bind_info: b.info()}
	return errno(C.ibv_bind_mw(q.c, b.MW.c, &bind))
}

// PostRecv posts one receive.
func (q *QP) PostRecv(id uint64, sges ...SGE) error {
	r := (&Request{ID: id, SGEs: sges}).flat()
	return errno(C.post_receive(q.c, nil, &r))
}

// PostRecv posts one receive.
func (s *SRQ) PostRecv(id uint64, sges ...SGE) error {
	r := (&Request{ID: id, SGEs: sges}).flat()
	return errno(C.post_receive(nil, s.c, &r))
}
