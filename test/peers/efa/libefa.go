package efa

// #cgo CFLAGS: -O2 -Wall
// #cgo LDFLAGS: -lefa -libverbs
// #include <infiniband/efadv.h>
//
// static struct ibv_qp *create_srd(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr)
// {
// 	struct efadv_qp_init_attr srd = {.driver_qp_type = EFADV_QP_DRIVER_TYPE_SRD};
// 	return efadv_create_qp_ex(context, attr, &srd, sizeof(srd));
// }
import "C"

import (
	"testing"
	"unsafe"

	"github.com/goverbs/goverbs/test/peers/internal/verbs"
)

// firstWithWrites is the release of rdma-core in which libefa gained RDMA writes.
const firstWithWrites = 46

var sendOpcodes = []verbs.Opcode{verbs.Send, verbs.SendImm}

// srdOpcodes returns what the libefa that is loaded can post on an SRD QP.
func srdOpcodes(tb testing.TB) []verbs.Opcode {
	opcodes := []verbs.Opcode{verbs.Send, verbs.SendImm, verbs.Read}
	if verbs.Release(tb) >= firstWithWrites {
		opcodes = append(opcodes, verbs.Write, verbs.WriteImm)
	}
	return opcodes
}

// asSRD makes cfg describe an SRD QP.
func asSRD(d *verbs.Device, cfg *verbs.QPConfig) {
	cfg.Type = verbs.Vendor
	cfg.Create = func(attr unsafe.Pointer) (unsafe.Pointer, error) {
		qp, err := C.create_srd((*C.struct_ibv_context)(d.Pointer()), (*C.struct_ibv_qp_init_attr_ex)(attr))
		return unsafe.Pointer(qp), err
	}
}
