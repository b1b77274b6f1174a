package mlx5

// #include <stdlib.h>
// #include "loops.h"
//
// static struct ibv_cq *create_lazy_cq(struct ibv_context *context, int depth)
// {
// 	return ibv_cq_ex_to_cq(ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){.cqe = depth}));
// }
import "C"

import (
	"encoding/binary"
	"testing"
	"unsafe"

	"github.com/goverbs/goverbs/test/peers/internal/verbs"
)

const (
	slot       = C.SLOT
	writeSize  = C.WRITE_SIZE
	inlineSize = C.INLINE_SIZE

	remoteAddress = 0x1122334455660000
	remoteKey     = 0xaabbccdd
)

// A loop runs libmlx5 in a loop, from C or through cgo. Its methods do n
// operations and report whether all went well.
type loop struct{ c *C.struct_loop }

// createLazyCQ creates a CQ that ibv_start_poll accepts.
func createLazyCQ(d *verbs.Device, depth int) *verbs.CQ {
	return d.AdoptCQ(unsafe.Pointer(C.create_lazy_cq((*C.struct_ibv_context)(d.Pointer()), C.int(depth))))
}

func newLoop(tb testing.TB, qp *verbs.QP, cq *verbs.CQ, mr *verbs.MR, batch int) loop {
	l := (*C.struct_loop)(C.calloc(1, C.sizeof_struct_loop))
	tb.Cleanup(func() { C.free(unsafe.Pointer(l)) })
	l.qp, l.cq, l.batch = (*C.struct_ibv_qp)(qp.Pointer()), (*C.struct_ibv_cq)(cq.Pointer()), C.int(batch)
	l.local, l.lkey = C.uint64_t(verbs.Address(mr.Bytes)), C.uint32_t(mr.LKey)
	l.remote, l.rkey = remoteAddress, remoteKey
	return loop{l}
}

func (l loop) prepare(op verbs.Opcode, flags verbs.Flags, size int) {
	C.prepare(l.c, C.enum_ibv_wr_opcode(op), C.uint(flags), C.uint32_t(size))
}

func (l loop) postWrites(n int) bool   { return C.post_writes(l.c, C.int(n)) == 0 }
func (l loop) postInlines(n int) bool  { return C.post_inlines(l.c, C.int(n)) == 0 }
func (l loop) buildWrites(n int) bool  { return C.build_writes(l.c, C.int(n)) == 0 }
func (l loop) buildInlines(n int) bool { return C.build_inlines(l.c, C.int(n)) == 0 }
func (l loop) postReceives(n int) bool { return C.post_receives(l.c, C.int(n)) == 0 }
func (l loop) pollArray(n int) bool    { return int(C.poll_array(l.c, C.int(n))) == sumOfIDs(n) }
func (l loop) pollLazily(n int) bool   { return int(C.poll_lazily(l.c, C.int(n))) == sumOfIDs(n) }

func sumOfIDs(n int) int { return n * (n - 1) / 2 }

// The cgo loops are the cheapest that a binding can be: one call for each verb,
// with the requests kept in C's memory. Their addresses are taken beforehand,
// or cgo would search a whole array for Go pointers at every call.

func (l loop) cgoSends(n int) bool {
	c, first, bad, ok := l.c, &l.c.sends[0], &l.c.bad_send, true
	for i := 0; i < n && ok; {
		for j := range c.batch {
			c.sends[j].wr_id = C.uint64_t(i)
			binary.NativeEndian.PutUint64(c.sends[j].wr[:], uint64(c.remote)+uint64(i*slot))
			c.sges[j].addr = c.local + C.uint64_t(i*slot)
			i++
		}
		ok = C.ibv_post_send(c.qp, first, bad) == 0
	}
	return ok
}

func (l loop) cgoReceives(n int) bool {
	c, first, bad, ok := l.c, &l.c.receives[0], &l.c.bad_receive, true
	for i := 0; i < n && ok; {
		for j := range c.batch {
			c.receives[j].wr_id = C.uint64_t(i)
			c.sges[j].addr = c.local + C.uint64_t(i*slot)
			i++
		}
		ok = C.ibv_post_recv(c.qp, first, bad) == 0
	}
	return ok
}

func (l loop) cgoPoll(n int) bool {
	c, sum := l.c, 0
	for i := 0; i < n; i += int(c.batch) {
		if C.ibv_poll_cq(c.cq, c.batch, &c.wcs[0]) != c.batch {
			return false
		}
		for j := range c.batch {
			if c.wcs[j].status != C.IBV_WC_SUCCESS {
				return false
			}
			sum += int(c.wcs[j].wr_id)
		}
	}
	return sum == sumOfIDs(n)
}
