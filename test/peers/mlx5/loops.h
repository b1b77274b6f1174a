// The timed loops of libmlx5, written as a C program that cares for speed would
// be: requests are filled in once, and only what changes is stored again.

#include <infiniband/verbs.h>

enum {
	MAX_BATCH = 16,
	SLOT = 64,        // request i uses the bytes at i * SLOT
	WRITE_SIZE = 8,
	INLINE_SIZE = 32,
};

struct loop {
	struct ibv_qp *qp;
	struct ibv_cq *cq;
	uint64_t local, remote;
	uint32_t lkey, rkey;
	int batch;

	struct ibv_sge sges[MAX_BATCH];
	struct ibv_send_wr sends[MAX_BATCH], *bad_send;
	struct ibv_recv_wr receives[MAX_BATCH], *bad_receive;
	struct ibv_wc wcs[MAX_BATCH];
};

// prepare fills in the requests for operations of the given size.
void prepare(struct loop *, enum ibv_wr_opcode, unsigned int flags, uint32_t size);

// Each does n operations, numbered from zero, in batches. It returns an errno.
int post_writes(struct loop *, int n);
int post_inlines(struct loop *, int n);
int build_writes(struct loop *, int n);
int build_inlines(struct loop *, int n);
int post_receives(struct loop *, int n);

// Each takes n completions in batches and returns the sum of their ids, or -1.
int64_t poll_array(struct loop *, int n);
int64_t poll_lazily(struct loop *, int n);
