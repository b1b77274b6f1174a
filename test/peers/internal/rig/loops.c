#include <endian.h>

#include "loops.h"

// A template is compiled once for each set of constant arguments.
#define TEMPLATE static inline __attribute__((always_inline))

enum variant { PLAIN, INLINED, TWO_BUFFERS, UNSIGNALLED };

// first_turn counts the batches before request i.
static inline int first_turn(const struct loop *l, int i) { return i >> __builtin_ctz(l->post_batch); }

static inline unsigned int signal_flag(const struct loop *l, int i)
{
	return (i & l->signal_mask) == l->signal_mask ? IBV_SEND_SIGNALED : 0;
}

TEMPLATE int list(struct loop *l, int i, int end, enum ibv_wr_opcode opcode, enum variant variant)
{
	const int batch = l->post_batch, mask = l->qp_count - 1;
	const uint64_t local = l->local;
	struct ibv_send_wr *bad;
	int err = 0;

	for (int turn = first_turn(l, i); i < end && !err; turn++) {
		for (int j = 0; j < batch; j++, i++) {
			struct ibv_send_wr *wr = &l->sends[j];

			wr->wr_id = i;
			l->sges[j][0].addr = local + i * SLOT;
			if (variant == TWO_BUFFERS)
				l->sges[j][1].addr = local + i * SLOT + SLOT / 2;
			if (variant == UNSIGNALLED)
				wr->send_flags = signal_flag(l, i);
			if (opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
				wr->imm_data = htobe32(i);
			if (opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
				wr->wr.atomic.remote_addr = REMOTE_ADDRESS + i * SLOT;
			else if (opcode != IBV_WR_SEND && opcode != IBV_WR_SEND_WITH_IMM)
				wr->wr.rdma.remote_addr = REMOTE_ADDRESS + i * SLOT;
		}
		err = ibv_post_send(l->qps[turn & mask], l->sends, &bad);
	}
	return err;
}

TEMPLATE void start_request(struct ibv_qp_ex *qp, int i, enum ibv_wr_opcode opcode)
{
	const uint64_t remote = REMOTE_ADDRESS + i * SLOT;

	qp->wr_id = i;
	switch (opcode) {
	case IBV_WR_RDMA_WRITE:
		return ibv_wr_rdma_write(qp, REMOTE_KEY, remote);
	case IBV_WR_RDMA_WRITE_WITH_IMM:
		return ibv_wr_rdma_write_imm(qp, REMOTE_KEY, remote, htobe32(i));
	case IBV_WR_RDMA_READ:
		return ibv_wr_rdma_read(qp, REMOTE_KEY, remote);
	case IBV_WR_ATOMIC_FETCH_AND_ADD:
		return ibv_wr_atomic_fetch_add(qp, REMOTE_KEY, remote, 1);
	case IBV_WR_SEND_WITH_IMM:
		return ibv_wr_send_imm(qp, htobe32(i));
	default:
		return ibv_wr_send(qp);
	}
}

TEMPLATE int build(struct loop *l, int i, int end, enum ibv_wr_opcode opcode, enum variant variant, bool addressed)
{
	const int batch = l->post_batch, mask = l->qp_count - 1;
	int err = 0;

	for (int turn = first_turn(l, i); i < end && !err; turn++) {
		struct ibv_qp_ex *qp = l->builders[turn & mask];

		ibv_wr_start(qp);
		for (int stop = i + batch; i < stop; i++) {
			const uint64_t local = l->local + i * SLOT;

			if (variant == UNSIGNALLED)
				qp->wr_flags = signal_flag(l, i);
			start_request(qp, i, opcode);
			if (addressed)
				ibv_wr_set_ud_addr(qp, l->ah, REMOTE_QP, REMOTE_QKEY);
			if (variant == INLINED) {
				ibv_wr_set_inline_data(qp, (void *)local, l->inline_size);
			} else if (variant == TWO_BUFFERS) {
				l->sges[0][0].addr = local;
				l->sges[0][1].addr = local + SLOT / 2;
				ibv_wr_set_sge_list(qp, 2, l->sges[0]);
			} else {
				ibv_wr_set_sge(qp, l->lkey, local, MESSAGE_SIZE);
			}
		}
		err = ibv_wr_complete(qp);
	}
	return err;
}

#define SENDS(X)                                            \
	X(writes, IBV_WR_RDMA_WRITE, PLAIN)                 \
	X(writes_imm, IBV_WR_RDMA_WRITE_WITH_IMM, PLAIN)    \
	X(inline_writes, IBV_WR_RDMA_WRITE, INLINED)        \
	X(unsignalled, IBV_WR_RDMA_WRITE, UNSIGNALLED)      \
	X(reads, IBV_WR_RDMA_READ, PLAIN)                   \
	X(fetch_adds, IBV_WR_ATOMIC_FETCH_AND_ADD, PLAIN)   \
	X(sends, IBV_WR_SEND, PLAIN)                        \
	X(sends_imm, IBV_WR_SEND_WITH_IMM, PLAIN)           \
	X(inline_sends, IBV_WR_SEND, INLINED)               \
	X(gathered_sends, IBV_WR_SEND, TWO_BUFFERS)

#define DEFINE_LOOPS(name, op, variant)                                                                        \
	static int list_##name(struct loop *l, int i, int end) { return list(l, i, end, op, variant); }        \
	static int build_##name(struct loop *l, int i, int end) { return build(l, i, end, op, variant, false); } \
	static int address_##name(struct loop *l, int i, int end) { return build(l, i, end, op, variant, true); }
SENDS(DEFINE_LOOPS)

TEMPLATE int receive(struct loop *l, int i, int end, bool shared)
{
	const int batch = l->post_batch, mask = l->qp_count - 1;
	const uint64_t local = l->local;
	struct ibv_recv_wr *bad;
	int err = 0;

	for (int turn = first_turn(l, i); i < end && !err; turn++) {
		for (int j = 0; j < batch; j++, i++) {
			l->receives[j].wr_id = i;
			l->sges[j][0].addr = local + i * SLOT;
		}
		if (shared)
			err = ibv_post_srq_recv(l->srq, l->receives, &bad);
		else
			err = ibv_post_recv(l->qps[turn & mask], l->receives, &bad);
	}
	return err;
}

static int receives(struct loop *l, int i, int end) { return receive(l, i, end, false); }
static int shared_receives(struct loop *l, int i, int end) { return receive(l, i, end, true); }

static void choose_loop(struct loop *l)
{
	enum variant wanted = l->inline_size ? INLINED : l->two_buffers ? TWO_BUFFERS : l->signal_mask ? UNSIGNALLED : PLAIN;

#define CHOOSE(name, op, variant)                 \
	if (l->opcode == op && wanted == variant) \
		l->post = !l->build ? list_##name : l->ah ? address_##name : build_##name;
	SENDS(CHOOSE)
	if (l->receive)
		l->post = l->srq ? shared_receives : receives;
}

void rig_prepare(struct loop *l)
{
	const uint32_t length = l->receive ? SLOT : l->inline_size ? l->inline_size : MESSAGE_SIZE;

	choose_loop(l);
	for (int q = 0; l->build && q < l->qp_count; q++) {
		l->builders[q] = ibv_qp_to_qp_ex(l->qps[q]);
		l->builders[q]->wr_flags = IBV_SEND_SIGNALED;
	}
	for (int j = 0; j < l->post_batch; j++) {
		const bool last = j + 1 == l->post_batch;
		struct ibv_send_wr *wr = &l->sends[j];

		l->sges[j][0] = l->sges[j][1] = (struct ibv_sge){.length = length, .lkey = l->lkey};
		l->receives[j] = (struct ibv_recv_wr){
			.next = last ? NULL : &l->receives[j + 1],
			.sg_list = l->sges[j],
			.num_sge = 1,
		};
		*wr = (struct ibv_send_wr){
			.next = last ? NULL : wr + 1,
			.sg_list = l->sges[j],
			.num_sge = l->two_buffers ? 2 : 1,
			.opcode = l->opcode,
			.send_flags = IBV_SEND_SIGNALED | (l->inline_size ? IBV_SEND_INLINE : 0),
		};
		if (l->ah)
			wr->wr.ud = (typeof(wr->wr.ud)){l->ah, REMOTE_QP, REMOTE_QKEY};
		else if (l->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
			wr->wr.atomic = (typeof(wr->wr.atomic)){.compare_add = 1, .rkey = REMOTE_KEY};
		else
			wr->wr.rdma.rkey = REMOTE_KEY;
	}
}

int rig_post(struct loop *l, int first, int end) { return l->post(l, first, end); }

TEMPLATE int64_t poll_array(struct ibv_cq *cq, int batch, int n, bool lengths)
{
	struct ibv_wc wcs[MAX_BATCH];
	int64_t sum = 0;

	for (int i = 0; i < n; i += batch) {
		if (ibv_poll_cq(cq, batch, wcs) != batch)
			return -1;
		for (int j = 0; j < batch; j++) {
			if (wcs[j].status != IBV_WC_SUCCESS)
				return -1;
			sum += wcs[j].wr_id + (lengths ? wcs[j].byte_len : 0);
		}
	}
	return sum;
}

TEMPLATE int64_t poll_lazily(struct ibv_cq_ex *cq, int batch, int n, bool lengths)
{
	struct ibv_poll_cq_attr attr = {};
	int64_t sum = 0;

	for (int i = 0; i < n; i += batch) {
		int taken = 0;

		if (ibv_start_poll(cq, &attr))
			return -1;
		while (cq->status == IBV_WC_SUCCESS) {
			sum += cq->wr_id + (lengths ? ibv_wc_read_byte_len(cq) : 0);
			if (++taken == batch || ibv_next_poll(cq))
				break;
		}
		ibv_end_poll(cq);
		if (taken != batch)
			return -1;
	}
	return sum;
}

int64_t rig_poll_array(struct loop *l, int n)
{
	return l->receive ? poll_array(l->cq, l->poll_batch, n, true) : poll_array(l->cq, l->poll_batch, n, false);
}

int64_t rig_poll_lazily(struct loop *l, int n)
{
	struct ibv_cq_ex *cq = (struct ibv_cq_ex *)l->cq;

	return l->receive ? poll_lazily(cq, l->poll_batch, n, true) : poll_lazily(cq, l->poll_batch, n, false);
}
