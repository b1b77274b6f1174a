// Package mlx5 sets our provider beside libmlx5, as an oracle and as a baseline.
// Both run natively on a pretend kernel; docs/oracle.md has the method.
package mlx5

// #include <infiniband/verbs.h>
// #include <rdma/mlx5-abi.h>
// #include <rdma/mlx5_user_ioctl_cmds.h>
// #include <rdma/rdma_user_ioctl_cmds.h>
import "C"

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/goverbs/goverbs/test/peers/internal/pretend"
)

const (
	deviceName = "mlx5_0"
	uarSize    = 4096
	maxDepth   = 1 << 15
	maxTSO     = 1 << 18
)

// A model is what one kind of card answers.
type model struct {
	link          pretend.Link
	cqeVersion    uint8
	registerSize  uint32 // of a BlueFlame register; zero without write combining
	inlineHeaders bool   // a raw packet's Ethernet header must be in the WQE
	negotiates    bool   // connection options (ECE), as newer cards do
}

func (m model) device() pretend.Device {
	const ipChecksum = 1 << 26 // IB_UVERBS_DEVICE_RAW_IP_CSUM
	return pretend.Device{
		Name: deviceName, DriverID: C.RDMA_DRIVER_MLX5, Vendor: 0x15b3, Part: 0x101b,
		Link: m.link, MTU: 4096, MaxMessageSize: 1 << 30,
		Limits: pretend.Limits{
			QueueDepth: maxDepth, SGEs: 30, ReadSGEs: 30, SRQSGEs: 31, Atomics: true,
			Flags:          C.IBV_DEVICE_MEM_WINDOW | C.IBV_DEVICE_MEM_WINDOW_TYPE_2B | C.IBV_DEVICE_MEM_MGT_EXTENSIONS | C.IBV_DEVICE_XRC | ipChecksum,
			RawPacketFlags: C.IBV_RAW_PACKET_CAP_IP_CSUM,
		},
		NewDriver: func(c *pretend.Context) pretend.Driver {
			return &card{model: m, context: c, cqs: map[uint32]*cq{}, qps: map[uint32]*qp{}, srqs: map[uint32]*srq{}}
		},
	}
}

// A card is the device behind one context. It knows of a library's queues only
// what the driver payloads tell it.
type card struct {
	model
	context *pretend.Context

	uars [][]byte
	cqs  map[uint32]*cq
	qps  map[uint32]*qp
	srqs map[uint32]*srq

	entry []byte // what CompleteSend returned last
}

func cardOf(context *pretend.Context) *card {
	c, _ := context.Driver.(*card)
	return c
}

func (c *card) newestCQ() *cq { return c.cqs[c.context.Newest(pretend.CreateCQ).Number] }

// Serve answers as mlx5_ib does.
func (c *card) Serve(call *pretend.Call) error {
	switch call.Verb {
	case pretend.GetContext:
		return c.getContext(call)
	case pretend.QueryDevice:
		pretend.Encode(call.Out, C.struct_mlx5_ib_query_device_resp{
			response_length: C.__u32(len(call.Out)),
			tso_caps:        C.struct_mlx5_ib_tso_caps{max_tso: maxTSO, supported_qpts: 1 << C.IBV_QPT_RAW_PACKET},
		})
	case pretend.AllocPD:
		pretend.Encode(call.Out, call.Object.Number)
	case pretend.CreateAH:
		pretend.Encode(call.Out, C.struct_mlx5_ib_create_ah_resp{
			response_length: C.__u32(len(call.Out)), dmac: [...]C.__u8{2, 3, 5, 7, 11, C.__u8(call.Object.Number)},
		})
	case pretend.CreateCQ:
		c.createCQ(call)
	case pretend.ResizeCQ:
		cmd := pretend.Decode[C.struct_mlx5_ib_resize_cq](call.In)
		c.cqs[call.Object.Number].resize(pretend.Memory(uint64(cmd.buf_addr),
			int(call.Object.Depth+1)*int(cmd.cqe_size)))
	case pretend.CreateSRQ:
		c.createSRQ(call)
	case pretend.CreateQP:
		c.createQP(call)
	case pretend.ModifyQP:
		pretend.Encode(call.Out,
			C.struct_mlx5_ib_modify_qp_resp{response_length: C.__u32(len(call.Out)), dctn: C.__u32(call.Object.Number)})
	case pretend.DriverMethod:
		return c.ownMethod(call)
	default:
	}
	return nil
}

func (c *card) getContext(call *pretend.Call) error {
	req := pretend.Decode[C.struct_mlx5_ib_alloc_ucontext_req_v2](call.In)
	if req.flags&C.MLX5_IB_ALLOC_UCTX_DEVX != 0 {
		return unix.EINVAL // as firmware without DEVX; libmlx5 asks again
	}
	if req.lib_caps&C.MLX5_LIB_CAP_DYN_UAR == 0 {
		return fmt.Errorf("capabilities %#x lack dynamic UARs", req.lib_caps)
	}
	resp := C.struct_mlx5_ib_alloc_ucontext_resp{
		qp_tab_size: 1 << 18, bf_reg_size: C.__u32(c.registerSize), cache_line_size: 64,
		max_sq_desc_sz: 1024, max_rq_desc_sz: 512, max_send_wqebb: maxDepth, max_recv_wr: maxDepth,
		max_srq_recv_wr: maxDepth,
		num_ports:       1, response_length: C.__u32(len(call.Out)),
		cqe_version:   min(req.max_cqe_version, C.__u8(c.cqeVersion)),
		cmds_supp_uhw: C.MLX5_USER_CMDS_SUPP_UHW_QUERY_DEVICE | C.MLX5_USER_CMDS_SUPP_UHW_CREATE_AH,
		log_uar_size:  12, num_uars_per_page: C.__u32(os.Getpagesize() / uarSize),
	}
	if c.inlineHeaders {
		resp.eth_min_inline = C.MLX5_USER_INLINE_MODE_L2
	} else if c.link == pretend.Ethernet {
		resp.eth_min_inline = C.MLX5_USER_INLINE_MODE_NONE
	}
	if c.negotiates {
		resp.comp_mask = C.MLX5_IB_ALLOC_UCONTEXT_RESP_MASK_ECE
	}
	pretend.Encode(call.Out, resp)
	return nil
}

func (c *card) ownMethod(call *pretend.Call) error {
	const firstPageID = 0x40
	switch {
	case call.ObjectID != C.MLX5_IB_OBJECT_UAR:
		return unix.EPROTONOSUPPORT
	case call.MethodID == C.MLX5_IB_METHOD_UAR_OBJ_DESTROY:
		return nil
	case c.registerSize == 0 && call.Word(C.MLX5_IB_ATTR_UAR_OBJ_ALLOC_TYPE) == 0:
		return unix.EOPNOTSUPP // BlueFlame without write combining
	}
	offset, page, err := c.context.Map(os.Getpagesize())
	call.SetWord(C.MLX5_IB_ATTR_UAR_OBJ_ALLOC_HANDLE, uint64(len(c.uars)))
	pretend.Encode(call.Output(C.MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_OFFSET), offset)
	pretend.Encode(call.Output(C.MLX5_IB_ATTR_UAR_OBJ_ALLOC_MMAP_LENGTH), uint32(len(page)))
	pretend.Encode(call.Output(C.MLX5_IB_ATTR_UAR_OBJ_ALLOC_PAGE_ID), uint32(firstPageID+len(c.uars)*len(page)/uarSize))
	c.uars = append(c.uars, page)
	return err
}

func (c *card) createCQ(call *pretend.Call) {
	cmd := pretend.Decode[C.struct_mlx5_ib_create_cq](call.In)
	c.cqs[call.Object.Number] = &cq{
		ring:   pretend.Memory(uint64(cmd.buf_addr), int(call.Object.Depth+1)*int(cmd.cqe_size)),
		record: pretend.Memory(uint64(cmd.db_addr), recordSize),
		stride: int(cmd.cqe_size), object: call.Object,
	}
	pretend.Encode(call.Out, call.Object.Number)
}

func (c *card) createSRQ(call *pretend.Call) {
	cmd := pretend.Decode[C.struct_mlx5_ib_create_srq](call.In)
	stride := powerOfTwo(max(2, 1+int(call.Object.SGEs)) * segmentSize)
	c.srqs[call.Object.Number] = &srq{
		ring:   pretend.Memory(uint64(cmd.buf_addr), powerOfTwo(int(call.Object.Depth)+1)*stride),
		record: pretend.Memory(uint64(cmd.db_addr), counterSize),
		stride: stride, number: call.Object.Number, userIndex: uint32(cmd.uidx),
	}
	pretend.Encode(call.Out, call.Object.Number)
}

func (c *card) createQP(call *pretend.Call) {
	cmd := pretend.Decode[C.struct_mlx5_ib_create_qp](call.In)
	q := &qp{number: call.Object.Number, userIndex: uint32(cmd.uidx)}
	c.qps[q.number] = q
	if cmd.db_addr == 0 {
		return // it only receives, into an SRQ
	}
	q.record = pretend.Memory(uint64(cmd.db_addr), recordSize)
	q.recvStride = 1 << cmd.rq_wqe_shift
	q.recvRing = pretend.Memory(uint64(cmd.buf_addr), int(cmd.rq_wqe_count)<<cmd.rq_wqe_shift)
	sendRing := uint64(cmd.buf_addr) + uint64(len(q.recvRing))
	if call.Object.QP.Type == C.IBV_QPT_RAW_PACKET {
		sendRing = pretend.Decode[uint64](cmd.anon0[:])
	}
	q.sendRing = pretend.Memory(sendRing, int(cmd.sq_wqe_count)*blockSize)
}
