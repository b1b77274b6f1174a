// What the libibverbs checks of the software ConnectX share. Each program runs
// the checks that its arguments name, and prints "ok NAME" for each.
#define _GNU_SOURCE
#include <errno.h>
#include <infiniband/mlx5dv.h>
#include <infiniband/verbs.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define MUST(x) do { if (!(x)) { \
	printf("%s:%d: %s (errno %d)\n", __func__, __LINE__, #x, errno); exit(1); } } while (0)
#define EQUAL(x, y) do { long long a_ = (x), b_ = (y); if (a_ != b_) { \
	printf("%s:%d: %s is %lld, not %lld\n", __func__, __LINE__, #x, a_, b_); exit(1); } } while (0)

enum { PATIENCE = 60, SIZE = 1 << 16, HALF = SIZE / 2, DEPTH = 16, ROCE_V2_IPV4_GID = 3 };
enum { REMOTE = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE, ALL = REMOTE | IBV_ACCESS_LOCAL_WRITE };

static struct ibv_context *ctx;
static struct ibv_pd *pd;
static struct ibv_cq *send_cq, *recv_cq;
static struct ibv_mr *mr;
static struct ibv_ah_attr self; // the way back to our own port
static unsigned char buf[SIZE] __attribute__((aligned(4096))); // sent from the first half, received in the second

static inline long long nanoseconds(clockid_t clock)
{
	struct timespec t;
	clock_gettime(clock, &t);
	return t.tv_sec * 1000000000LL + t.tv_nsec;
}

static inline struct ibv_wc next(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	time_t deadline = time(NULL) + PATIENCE;
	int n;
	while ((n = ibv_poll_cq(cq, 1, &wc)) == 0) {
		MUST(time(NULL) < deadline);
		usleep(500);
	}
	EQUAL(n, 1);
	return wc;
}

static inline int empty(struct ibv_cq *cq)
{
	struct ibv_wc wc;
	return ibv_poll_cq(cq, 1, &wc) == 0;
}

static inline struct ibv_sge section(int offset, int length)
{
	return (struct ibv_sge){(uintptr_t)buf + offset, length, mr->lkey};
}

static inline void post_recv(struct ibv_qp *qp, int offset, int length)
{
	struct ibv_sge sge = section(offset, length);
	struct ibv_recv_wr wr = {.wr_id = offset, .sg_list = &sge, .num_sge = 1}, *bad;
	MUST(!ibv_post_recv(qp, &wr, &bad));
}

// perform posts a request and returns its status.
static inline int perform(struct ibv_qp *qp, struct ibv_send_wr wr, struct ibv_sge sge)
{
	struct ibv_send_wr *bad;
	wr.sg_list = &sge;
	wr.num_sge = sge.length > 0;
	wr.send_flags |= IBV_SEND_SIGNALED;
	MUST(!ibv_post_send(qp, &wr, &bad));
	return next(qp->send_cq).status;
}

static inline void move(struct ibv_qp *qp, enum ibv_qp_state state, struct ibv_qp_attr attr, int mask)
{
	attr.qp_state = state;
	MUST(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | mask));
}

static inline void open_rig(void)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	struct ibv_port_attr port;
	MUST(list && list[0] && (ctx = ibv_open_device(list[0])));
	ibv_free_device_list(list);
	MUST(pd = ibv_alloc_pd(ctx));
	MUST(send_cq = ibv_create_cq(ctx, 4 * DEPTH, NULL, NULL, 0));
	MUST(recv_cq = ibv_create_cq(ctx, 4 * DEPTH, NULL, NULL, 0));
	MUST(mr = ibv_reg_mr(pd, buf, SIZE, ALL | IBV_ACCESS_MW_BIND));
	MUST(!ibv_query_port(ctx, 1, &port));
	self = (struct ibv_ah_attr){.dlid = port.lid, .port_num = 1, .is_global = 1, .grh.hop_limit = 64};
	if (port.link_layer == IBV_LINK_LAYER_ETHERNET)
		self.grh.sgid_index = ROCE_V2_IPV4_GID;
	MUST(!ibv_query_gid(ctx, 1, self.grh.sgid_index, &self.grh.dgid));
	for (int i = 0; i < SIZE; i++)
		buf[i] = i < HALF ? 1 + i % 251 : 0;
}

struct check {
	const char *name;
	void (*run)(void);
};

// run_checks gives each named check a context of its own.
static inline int run_checks(const struct check *all, char **names)
{
	setlinebuf(stdout);
	for (; *names; names++) {
		const struct check *c = all;
		while (c->name && strcmp(c->name, *names))
			c++;
		MUST(c->name);
		open_rig();
		c->run();
		MUST(!ibv_close_device(ctx));
		printf("ok %s\n", c->name);
	}
	return 0;
}
