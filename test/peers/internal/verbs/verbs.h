// Requests without unions or pointers to Go's memory, so that cgo can pass them.

#pragma once
#include <infiniband/verbs.h>

enum { MAX_SGES = 32 };

struct request {
	uint64_t id;
	enum ibv_wr_opcode opcode;
	unsigned int flags;
	int num_sge;
	struct ibv_sge sges[MAX_SGES];
	uint32_t imm; // in host order; also the key to invalidate
	uint64_t remote_addr, compare_add, swap;
	uint32_t rkey;
	struct ibv_ah *ah;
	uint32_t remote_qp, qkey, remote_srq;
	uint64_t dc_key;
	struct ibv_mw *mw;
	struct ibv_mw_bind_info bind;
	uintptr_t header;
	uint16_t header_size, mss;
};

// An addresser addresses the current request on a vendor's type of QP.
typedef void (*addresser)(struct ibv_qp_ex *, const struct request *);

// Each returns an errno.
int post_list(struct ibv_qp *qp, const struct request *requests, int n);
int post_built(struct ibv_qp *qp, const struct request *requests, int n, addresser address, int abort);
int post_receive(struct ibv_qp *qp, struct ibv_srq *srq, struct request *r);
