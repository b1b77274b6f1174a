package mlx5

// #cgo CFLAGS: -O2 -Wall -I${SRCDIR}/../internal/verbs
// #cgo LDFLAGS: -lmlx5 -libverbs
// #include <infiniband/mlx5dv.h>
// #include "verbs.h"
//
// static struct ibv_qp *create_dc(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr, int type, uint64_t key)
// {
// 	return mlx5dv_create_qp(context, attr, &(struct mlx5dv_qp_init_attr){
// 		.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC, .dc_init_attr = {.dc_type = type, .dct_access_key = key}});
// }
//
// void address_dc(struct ibv_qp_ex *qp, const struct request *r)
// {
// 	mlx5dv_wr_set_dc_addr(mlx5dv_qp_ex_from_ibv_qp_ex(qp), r->ah, r->remote_qp, r->dc_key);
// }
import "C"

import (
	"unsafe"

	"github.com/goverbs/goverbs/test/peers/internal/verbs"
)

// asDCInitiator makes cfg describe a DC initiator.
func asDCInitiator(d *verbs.Device, cfg *verbs.QPConfig) {
	cfg.Create, cfg.Addresser = dcCreator(d, C.MLX5DV_DCTYPE_DCI, 0), C.address_dc
}

// asDCTarget makes cfg describe a DC target.
func asDCTarget(d *verbs.Device, cfg *verbs.QPConfig, key uint64) {
	cfg.Create = dcCreator(d, C.MLX5DV_DCTYPE_DCT, key)
}

func dcCreator(d *verbs.Device, kind C.int, key uint64) func(unsafe.Pointer) (unsafe.Pointer, error) {
	return func(attr unsafe.Pointer) (unsafe.Pointer, error) {
		qp, err := C.create_dc((*C.struct_ibv_context)(d.Pointer()), (*C.struct_ibv_qp_init_attr_ex)(attr), kind,
			C.uint64_t(key))
		return unsafe.Pointer(qp), err
	}
}
