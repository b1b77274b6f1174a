// Package rxe sets uverbs beside libibverbs on Soft-RoCE, as a peer and as a
// baseline. Its tests need the two devices of verbsvm.
package rxe

// #cgo CFLAGS: -O2 -Wall
// #cgo LDFLAGS: -libverbs
// #include "loops.h"
import "C"

import (
	"fmt"
	"syscall"

	"github.com/goverbs/goverbs/test/peers/internal/verbs"
)

const maxBatch = C.MAX_BATCH

// A cEnd runs the loops of libibverbs on one of two connected QPs.
type cEnd struct{ c C.struct_end }

// newCEnd returns an end whose messages are all of local, and whose writes go to remote.
func newCEnd(qp *verbs.QP, cq *verbs.CQ, local, remote *verbs.MR) *cEnd {
	return &cEnd{C.struct_end{
		qp: (*C.struct_ibv_qp)(qp.Pointer()), cq: (*C.struct_ibv_cq)(cq.Pointer()), size: C.uint32_t(len(local.Bytes)),
		local: C.uint64_t(verbs.Address(local.Bytes)), lkey: C.uint32_t(local.LKey),
		remote: C.uint64_t(verbs.Address(remote.Bytes)), rkey: C.uint32_t(remote.RKey),
	}}
}

func (e *cEnd) stream(n, batch, window int) error {
	return outcome(C.stream(&e.c, C.int(n), C.int(batch), C.int(window)))
}

func (e *cEnd) volley(peer *cEnd, n int) error { return outcome(C.volley(&e.c, &peer.c, C.int(n))) }
func (e *cEnd) ping(n int) error               { return outcome(C.ping(&e.c, C.int(n))) }
func (e *cEnd) echo(n int) error               { return outcome(C.echo(&e.c, C.int(n))) }

func outcome(result C.int) error {
	switch {
	case result < 0:
		return fmt.Errorf("libibverbs: %s", C.GoString(C.ibv_wc_status_str(C.enum_ibv_wc_status(-result))))
	case result > 0:
		return fmt.Errorf("libibverbs: %w", syscall.Errno(result))
	}
	return nil
}
