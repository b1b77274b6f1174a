#include "loops.h"

void prepare(struct loop *l, enum ibv_wr_opcode opcode, unsigned int flags, uint32_t size)
{
	for (int j = 0; j < l->batch; j++) {
		int last = j + 1 == l->batch;

		l->sges[j] = (struct ibv_sge){.length = size, .lkey = l->lkey};
		l->sends[j] = (struct ibv_send_wr){
			.next = last ? NULL : &l->sends[j + 1],
			.sg_list = &l->sges[j],
			.num_sge = 1,
			.opcode = opcode,
			.send_flags = IBV_SEND_SIGNALED | flags,
			.wr.rdma.rkey = l->rkey,
		};
		l->receives[j] = (struct ibv_recv_wr){
			.next = last ? NULL : &l->receives[j + 1],
			.sg_list = &l->sges[j],
			.num_sge = 1,
		};
	}
}

int post_writes(struct loop *l, int n)
{
	int err = 0;

	for (int i = 0; i < n && !err;) {
		for (int j = 0; j < l->batch; j++, i++) {
			l->sends[j].wr_id = i;
			l->sends[j].wr.rdma.remote_addr = l->remote + i * SLOT;
			l->sges[j].addr = l->local + i * SLOT;
		}
		err = ibv_post_send(l->qp, l->sends, &l->bad_send);
	}
	return err;
}

int post_inlines(struct loop *l, int n)
{
	int err = 0;

	for (int i = 0; i < n && !err;) {
		for (int j = 0; j < l->batch; j++, i++) {
			l->sends[j].wr_id = i;
			l->sges[j].addr = l->local + i * SLOT;
		}
		err = ibv_post_send(l->qp, l->sends, &l->bad_send);
	}
	return err;
}

int build_writes(struct loop *l, int n)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(l->qp);
	int err = 0;

	qp->wr_flags = IBV_SEND_SIGNALED;
	for (int i = 0; i < n && !err;) {
		ibv_wr_start(qp);
		for (int end = i + l->batch; i < end; i++) {
			qp->wr_id = i;
			ibv_wr_rdma_write(qp, l->rkey, l->remote + i * SLOT);
			ibv_wr_set_sge(qp, l->lkey, l->local + i * SLOT, WRITE_SIZE);
		}
		err = ibv_wr_complete(qp);
	}
	return err;
}

int build_inlines(struct loop *l, int n)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(l->qp);
	int err = 0;

	qp->wr_flags = IBV_SEND_SIGNALED;
	for (int i = 0; i < n && !err;) {
		ibv_wr_start(qp);
		for (int end = i + l->batch; i < end; i++) {
			qp->wr_id = i;
			ibv_wr_send(qp);
			ibv_wr_set_inline_data(qp, (void *)(l->local + i * SLOT), INLINE_SIZE);
		}
		err = ibv_wr_complete(qp);
	}
	return err;
}

int post_receives(struct loop *l, int n)
{
	int err = 0;

	for (int i = 0; i < n && !err;) {
		for (int j = 0; j < l->batch; j++, i++) {
			l->receives[j].wr_id = i;
			l->sges[j].addr = l->local + i * SLOT;
		}
		err = ibv_post_recv(l->qp, l->receives, &l->bad_receive);
	}
	return err;
}

int64_t poll_array(struct loop *l, int n)
{
	int64_t sum = 0;

	for (int i = 0; i < n; i += l->batch) {
		if (ibv_poll_cq(l->cq, l->batch, l->wcs) != l->batch)
			return -1;
		for (int j = 0; j < l->batch; j++) {
			if (l->wcs[j].status != IBV_WC_SUCCESS)
				return -1;
			sum += l->wcs[j].wr_id;
		}
	}
	return sum;
}

int64_t poll_lazily(struct loop *l, int n)
{
	struct ibv_cq_ex *cq = (struct ibv_cq_ex *)l->cq;
	struct ibv_poll_cq_attr attr = {};
	int64_t sum = 0;

	for (int i = 0; i < n; i += l->batch) {
		int taken = 0;

		if (ibv_start_poll(cq, &attr))
			return -1;
		while (cq->status == IBV_WC_SUCCESS) {
			sum += cq->wr_id;
			if (++taken == l->batch || ibv_next_poll(cq))
				break;
		}
		ibv_end_poll(cq);
		if (taken != l->batch)
			return -1;
	}
	return sum;
}
