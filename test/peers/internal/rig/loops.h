// The timed loops of libibverbs, written as a C program that cares for speed would be. Each kind of
// request has a loop of its own. Lists are filled in once, and only what changes is stored again.

#pragma once
#include <infiniband/verbs.h>
#include <stdbool.h>

enum {
	MAX_BATCH = 16,
	MAX_QPS = 64,
	SEND_SGES = 2,
	SLOT = 64, // Request i uses the bytes at i * SLOT, here and at the peer.
	MESSAGE_SIZE = 8,
	REMOTE_KEY = 0x2abbccdd,
	REMOTE_QP = 0x321,
	REMOTE_QKEY = 0x11111111,
};

#define REMOTE_ADDRESS 0x1122334455660000

struct loop {
	struct ibv_qp *qps[MAX_QPS];
	struct ibv_srq *srq;
	struct ibv_cq *cq;
	struct ibv_ah *ah; // if each request names its destination
	uint64_t local;
	uint32_t lkey;
	int qp_count, post_batch, poll_batch;

	enum ibv_wr_opcode opcode;
	int inline_size, signal_mask;
	bool two_buffers, receive;
	bool build; // with ibv_wr_*, not with ibv_post_send

	// These are rig_prepare's to fill in.
	int (*post)(struct loop *, int first, int end);
	struct ibv_qp_ex *builders[MAX_QPS];
	struct ibv_sge sges[MAX_BATCH][SEND_SGES];
	struct ibv_send_wr sends[MAX_BATCH];
	struct ibv_recv_wr receives[MAX_BATCH];
};

void rig_prepare(struct loop *);

// rig_post posts the requests from first to before end, and returns an errno.
int rig_post(struct loop *, int first, int end);

// Each takes n completions, and returns the sum of their ids and received lengths, or -1.
int64_t rig_poll_array(struct loop *, int n);
int64_t rig_poll_lazily(struct loop *, int n);
