#include "loops.h"

void efa_prepare(struct loop *l)
{
	for (int j = l->batch - 1; j >= 0; j--) {
		l->sges[j].length = SLOT;
		l->sges[j].lkey = l->lkey;
		l->sends[j].opcode = IBV_WR_SEND;
		l->sends[j].send_flags = IBV_SEND_SIGNALED;
		l->sends[j].wr.ud = (typeof(l->sends[j].wr.ud)){l->ah, REMOTE_QP, REMOTE_QKEY};
		l->sends[j].sg_list = l->receives[j].sg_list = &l->sges[j];
		l->sends[j].num_sge = l->receives[j].num_sge = 1;
		if (j > 0) {
			l->sends[j - 1].next = &l->sends[j];
			l->receives[j - 1].next = &l->receives[j];
		}
	}
}

static inline __attribute__((always_inline)) int build(struct loop *l, int n, int read)
{
	struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(l->qp);
	int err = 0;

	qp->wr_flags = IBV_SEND_SIGNALED;
	for (int i = 0; i < n && !err; err = ibv_wr_complete(qp)) {
		ibv_wr_start(qp);
		for (int j = 0; j < l->batch; j++, i++) {
			qp->wr_id = i;
			if (read)
				ibv_wr_rdma_read(qp, REMOTE_KEY, REMOTE_ADDRESS + i * SLOT);
			else
				ibv_wr_send(qp);
			ibv_wr_set_ud_addr(qp, l->ah, REMOTE_QP, REMOTE_QKEY);
			ibv_wr_set_sge(qp, l->lkey, l->local + i * SLOT, SLOT);
		}
	}
	return err;
}

int efa_build_reads(struct loop *l, int n)
{
	return build(l, n, 1);
}

int efa_build_sends(struct loop *l, int n)
{
	return build(l, n, 0);
}

int efa_post_sends(struct loop *l, int n)
{
	struct ibv_send_wr *bad;
	int err = 0;

	for (int i = 0; i < n && !err; err = ibv_post_send(l->qp, l->sends, &bad))
		for (int j = 0; j < l->batch; j++, i++)
			l->sends[j].wr_id = i, l->sges[j].addr = l->local + i * SLOT;
	return err;
}

int efa_post_receives(struct loop *l, int n)
{
	struct ibv_recv_wr *bad;
	int err = 0;

	for (int i = 0; i < n && !err; err = ibv_post_recv(l->qp, l->receives, &bad))
		for (int j = 0; j < l->batch; j++, i++)
			l->receives[j].wr_id = i, l->sges[j].addr = l->local + i * SLOT;
	return err;
}

int64_t efa_poll_array(struct loop *l, int n)
{
	struct ibv_wc wcs[MAX_BATCH];
	int64_t sum = 0;

	for (; n > 0; n -= l->batch)
		for (int j = 0, got = ibv_poll_cq(l->cq, l->batch, wcs); j < got; j++)
			if (wcs[j].status == IBV_WC_SUCCESS)
				sum += wcs[j].wr_id;
	return sum;
}

int64_t efa_poll_lazily(struct loop *l, int n)
{
	struct ibv_cq_ex *cq = (struct ibv_cq_ex *)l->cq;
	struct ibv_poll_cq_attr attr = {};
	int64_t sum = 0;

	for (; n > 0 && !ibv_start_poll(cq, &attr); n -= l->batch) {
		int left = l->batch;

		do
			if (cq->status == IBV_WC_SUCCESS)
				sum += cq->wr_id;
		while (--left && !ibv_next_poll(cq));
		ibv_end_poll(cq);
	}
	return sum;
}
