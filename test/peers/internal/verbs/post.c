#include <endian.h>

#include "verbs.h"

static struct ibv_send_wr to_wr(const struct request *r)
{
	struct ibv_send_wr wr = {
		.wr_id = r->id,
		.opcode = r->opcode,
		.send_flags = r->flags,
		.sg_list = (struct ibv_sge *)r->sges,
		.num_sge = r->num_sge,
		.imm_data = htobe32(r->imm),
		.wr.rdma = {r->remote_addr, r->rkey},
		.qp_type.xrc.remote_srqn = r->remote_srq,
	};

	switch (r->opcode) {
	case IBV_WR_SEND_WITH_INV:
	case IBV_WR_LOCAL_INV:
		wr.invalidate_rkey = r->imm;
		break;
	case IBV_WR_ATOMIC_CMP_AND_SWP:
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		wr.wr.atomic = (typeof(wr.wr.atomic)){r->remote_addr, r->compare_add, r->swap, r->rkey};
		break;
	case IBV_WR_BIND_MW:
		wr.bind_mw = (typeof(wr.bind_mw)){r->mw, r->rkey, r->bind};
		break;
	case IBV_WR_TSO:
		wr.tso = (typeof(wr.tso)){(void *)r->header, r->header_size, r->mss};
		break;
	default:
		break;
	}
	if (r->ah)
		wr.wr.ud = (typeof(wr.wr.ud)){r->ah, r->remote_qp, r->qkey};
	return wr;
}

int post_list(struct ibv_qp *qp, const struct request *requests, int n)
{
	struct ibv_send_wr wrs[n], *bad;

	for (int i = 0; i < n; i++) {
		wrs[i] = to_wr(&requests[i]);
		wrs[i].next = i + 1 < n ? &wrs[i + 1] : NULL;
	}
	return ibv_post_send(qp, wrs, &bad);
}

// start returns whether the operation takes data.
static int start(struct ibv_qp_ex *qp, const struct request *r)
{
	qp->wr_id = r->id;
	qp->wr_flags = r->flags & ~IBV_SEND_INLINE;
	switch (r->opcode) {
	case IBV_WR_SEND:
		ibv_wr_send(qp);
		return 1;
	case IBV_WR_SEND_WITH_IMM:
		ibv_wr_send_imm(qp, htobe32(r->imm));
		return 1;
	case IBV_WR_SEND_WITH_INV:
		ibv_wr_send_inv(qp, r->imm);
		return 1;
	case IBV_WR_RDMA_WRITE:
		ibv_wr_rdma_write(qp, r->rkey, r->remote_addr);
		return 1;
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		ibv_wr_rdma_write_imm(qp, r->rkey, r->remote_addr, htobe32(r->imm));
		return 1;
	case IBV_WR_RDMA_READ:
		ibv_wr_rdma_read(qp, r->rkey, r->remote_addr);
		return 1;
	case IBV_WR_ATOMIC_CMP_AND_SWP:
		ibv_wr_atomic_cmp_swp(qp, r->rkey, r->remote_addr, r->compare_add, r->swap);
		return 1;
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		ibv_wr_atomic_fetch_add(qp, r->rkey, r->remote_addr, r->compare_add);
		return 1;
	case IBV_WR_TSO:
		ibv_wr_send_tso(qp, (void *)r->header, r->header_size, r->mss);
		return 1;
	case IBV_WR_BIND_MW:
		ibv_wr_bind_mw(qp, r->mw, r->rkey, &r->bind);
		return 0;
	case IBV_WR_LOCAL_INV:
		ibv_wr_local_inv(qp, r->imm);
		return 0;
	default:
		__builtin_trap();
	}
}

static void set_data(struct ibv_qp_ex *qp, const struct request *r)
{
	struct ibv_data_buf bufs[MAX_SGES];

	if (!(r->flags & IBV_SEND_INLINE)) {
		ibv_wr_set_sge_list(qp, r->num_sge, r->sges);
		return;
	}
	for (int i = 0; i < r->num_sge; i++)
		bufs[i] = (struct ibv_data_buf){(void *)r->sges[i].addr, r->sges[i].length};
	ibv_wr_set_inline_data_list(qp, r->num_sge, bufs);
}

int post_built(struct ibv_qp *plain, const struct request *requests, int n, addresser address, int abort)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(plain);

	ibv_wr_start(qp);
	for (const struct request *r = requests; r < requests + n; r++) {
		if (!start(qp, r))
			continue;
		if (address)
			address(qp, r);
		else if (r->ah)
			ibv_wr_set_ud_addr(qp, r->ah, r->remote_qp, r->qkey);
		else if (plain->qp_type == IBV_QPT_XRC_SEND)
			ibv_wr_set_xrc_srqn(qp, r->remote_srq);
		set_data(qp, r);
	}
	if (!abort)
		return ibv_wr_complete(qp);
	ibv_wr_abort(qp);
	return 0;
}

int post_receive(struct ibv_qp *qp, struct ibv_srq *srq, struct request *r)
{
	struct ibv_recv_wr wr = {.wr_id = r->id, .sg_list = r->sges, .num_sge = r->num_sge}, *bad;

	return srq ? ibv_post_srq_recv(srq, &wr, &bad) : ibv_post_recv(qp, &wr, &bad);
}
