// The timed loops of libibverbs. bench_test.go has the same loops on uverbs.

#include <infiniband/verbs.h>

enum { MAX_BATCH = 16 };

// An end is one of two connected QPs, with one CQ for both its queues.
struct end {
	struct ibv_qp *qp;
	struct ibv_cq *cq;
	uint64_t local, remote;
	uint32_t lkey, rkey;
	uint32_t size;
	int armed;
};

// Each returns zero, an errno, or the negated status of a failed completion.

// stream does n writes in batches, with at most window of them outstanding.
int stream(struct end *, int n, int batch, int window);

// volley does n round trips between two ends, polling from one thread.
int volley(struct end *a, struct end *b, int n);

// ping and echo do n round trips between two threads that sleep until an event.
int ping(struct end *, int n);
int echo(struct end *, int n);
