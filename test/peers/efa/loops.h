// libefa's side of the benchmarks. Each loop does n operations, batch at a time, and gives
// request i the id i and the i-th slot of the buffers.

#pragma once
#include <infiniband/verbs.h>

enum { MAX_BATCH = 16, SLOT = 64, REMOTE_QP = 0x321, REMOTE_QKEY = 0x11111111, REMOTE_KEY = 0x2abbccdd };

#define REMOTE_ADDRESS 0x1122334455660000

struct loop {
	struct ibv_qp *qp;
	struct ibv_cq *cq;
	struct ibv_ah *ah;
	uint64_t local;
	uint32_t lkey;
	int batch;
	struct ibv_sge sges[MAX_BATCH];
	struct ibv_send_wr sends[MAX_BATCH];
	struct ibv_recv_wr receives[MAX_BATCH];
};

// efa_prepare fills in all that is the same in every request of a list.
void efa_prepare(struct loop *l);

// These return an errno.
int efa_build_reads(struct loop *l, int n);
int efa_build_sends(struct loop *l, int n);
int efa_post_sends(struct loop *l, int n);
int efa_post_receives(struct loop *l, int n);

// These return the sum of the ids of the requests that succeeded.
int64_t efa_poll_array(struct loop *l, int n);
int64_t efa_poll_lazily(struct loop *l, int n);
