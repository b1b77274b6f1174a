// Package ucx times our mlx5 provider beside UCX's own transport for ConnectX, natively on the pretend kernel.
// It is a package of its own so that UCX's hooks on memory and signals stay out of the oracles' processes.
package ucx

// #cgo CFLAGS: -O2 -Wall
// #cgo LDFLAGS: -luct -lucs -libverbs
// #include <stdlib.h>
// #include "rival.h"
import "C"

import (
	"errors"
	"strconv"
	"unsafe"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/peers/internal/rig"
)

func errorOf(status C.ucs_status_t) error {
	if status == C.UCS_OK {
		return nil
	}
	return errors.New(C.GoString(C.ucs_status_string(status)))
}

// rival returns UCX as a contender on the named device. Whatever the case, it posts writes.
func rival(r *rig.Rig, device string) *rig.Contender {
	r.TB.Setenv("UCX_RC_MLX5_TX_CQ_MODERATION", "0") // It signals every request, as the other contenders do.
	r.TB.Setenv("UCX_RC_MLX5_TX_QUEUE_LEN", strconv.Itoa(r.Depth()))

	u := (*C.struct_rival)(C.calloc(1, C.sizeof_struct_rival))
	r.TB.Cleanup(func() {
		C.rival_close(u)
		C.free(unsafe.Pointer(u))
	})
	u.memory, u.remote = (*C.char)(unsafe.Pointer(&r.Memory[0])), rig.RemoteAddress
	u.requests, u.slot, u.size = C.int(r.Requests()), C.int(len(r.Memory)/r.Requests()), rig.MessageSize
	u.ep_count, u.batch, u.inlined = C.int(r.QPs), C.int(r.PostBatch()), r.Operation == rig.WriteInline

	name, port := C.CString(device), C.CString(device+":1")
	defer C.free(unsafe.Pointer(name))
	defer C.free(unsafe.Pointer(port))
	require.NoError(r.TB, errorOf(C.rival_open(u, name, port)))

	return r.Contender("ucx", rig.Loops{
		Post: func(n int) error { return errorOf(C.rival_post(u, C.int(n))) },
		Poll: func(n int) (int, error) { return int(C.rival_poll(u, C.int(n))), nil },
	})
}

const version = C.UCT_VERNO_STRING
