package efa

// #cgo CFLAGS: -O2 -Wall
// #cgo LDFLAGS: -lefa -libverbs
// #include <stdlib.h>
// #include <infiniband/efadv.h>
// #include "loops.h"
//
// static struct ibv_qp *create_srd(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
// {
// 	struct efadv_qp_init_attr srd = {.driver_qp_type = EFADV_QP_DRIVER_TYPE_SRD};
// 	return efadv_create_qp_ex(context, attr, &srd, sizeof(srd));
// }
//
// static struct ibv_cq *create_lazy_cq(struct ibv_context *context, int depth)
// {
// 	return ibv_cq_ex_to_cq(ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){.cqe = depth}));
// }
import "C"

import (
	"testing"
	"unsafe"

	"github.com/goverbs/goverbs/test/peers/internal/verbs"
)

// asSRD makes cfg describe an SRD QP.
func asSRD(d *verbs.Device, cfg *verbs.QPConfig) {
	cfg.Type = verbs.Vendor
	cfg.Create = func(attr unsafe.Pointer) (unsafe.Pointer, error) {
		qp, err := C.create_srd((*C.struct_ibv_context)(d.Pointer()), (*C.struct_ibv_qp_init_attr_ex)(attr))
		return unsafe.Pointer(qp), err
	}
}

// createLazyCQ creates a CQ that ibv_start_poll accepts, as well as ibv_poll_cq.
func createLazyCQ(d *verbs.Device, depth int) *verbs.CQ {
	return d.AdoptCQ(unsafe.Pointer(C.create_lazy_cq((*C.struct_ibv_context)(d.Pointer()), C.int(depth))))
}

// What the timed loops post.
const (
	slot          = C.SLOT
	remoteAddress = C.REMOTE_ADDRESS
	remoteKey     = C.REMOTE_KEY
	remoteQP      = C.REMOTE_QP
	remoteQKey    = C.REMOTE_QKEY
)

// A loop runs libefa from C. Its methods do n operations and report whether all went well.
type loop struct{ c *C.struct_loop }

func newLoop(tb testing.TB, qp *verbs.QP, cq *verbs.CQ, ah *verbs.AH, mr *verbs.MR, batch int) loop {
	l := (*C.struct_loop)(C.calloc(1, C.sizeof_struct_loop))
	tb.Cleanup(func() { C.free(unsafe.Pointer(l)) })
	l.qp, l.cq, l.ah = (*C.struct_ibv_qp)(qp.Pointer()), (*C.struct_ibv_cq)(cq.Pointer()), (*C.struct_ibv_ah)(ah.Pointer())
	l.local, l.lkey, l.batch = C.uint64_t(verbs.Address(mr.Bytes)), C.uint32_t(mr.LKey), C.int(batch)
	C.efa_prepare(l)
	return loop{l}
}

func (l loop) buildReads(n int) bool   { return C.efa_build_reads(l.c, C.int(n)) == 0 }
func (l loop) buildSends(n int) bool   { return C.efa_build_sends(l.c, C.int(n)) == 0 }
func (l loop) postSends(n int) bool    { return C.efa_post_sends(l.c, C.int(n)) == 0 }
func (l loop) postReceives(n int) bool { return C.efa_post_receives(l.c, C.int(n)) == 0 }
func (l loop) pollArray(n int) bool    { return int(C.efa_poll_array(l.c, C.int(n))) == sumOfIDs(n) }
func (l loop) pollLazily(n int) bool   { return int(C.efa_poll_lazily(l.c, C.int(n))) == sumOfIDs(n) }

func sumOfIDs(n int) int { return n * (n - 1) / 2 }
