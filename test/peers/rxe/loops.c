#include <errno.h>

#include "loops.h"

// reap polls once. It returns the number of completions and adds the number of
// receives to *received, or it returns a negative number.
static int reap(struct end *e, int *received)
{
	struct ibv_wc wcs[MAX_BATCH];
	int n = ibv_poll_cq(e->cq, MAX_BATCH, wcs);

	for (int i = 0; i < n; i++) {
		if (wcs[i].status != IBV_WC_SUCCESS)
			return -wcs[i].status;
		*received += wcs[i].opcode == IBV_WC_RECV;
	}
	return n;
}

int stream(struct end *e, int n, int batch, int window)
{
	struct ibv_sge sge = {e->local, e->size, e->lkey};
	struct ibv_send_wr wrs[MAX_BATCH], *bad;
	int received = 0;

	for (int j = 0; j < batch; j++)
		wrs[j] = (struct ibv_send_wr){
			.next = j + 1 < batch ? &wrs[j + 1] : NULL,
			.sg_list = &sge,
			.num_sge = 1,
			.opcode = IBV_WR_RDMA_WRITE,
			.send_flags = IBV_SEND_SIGNALED,
			.wr.rdma = {e->remote, e->rkey},
		};
	for (int posted = 0, done = 0; done < n;) {
		if (posted < n && posted + batch - done <= window) {
			for (int j = 0; j < batch; j++)
				wrs[j].wr_id = posted++;
			int err = ibv_post_send(e->qp, wrs, &bad);
			if (err)
				return err;
			continue;
		}
		int got = reap(e, &received);
		if (got < 0)
			return got;
		done += got;
	}
	return 0;
}

static int send_one(struct end *e)
{
	struct ibv_sge sge = {e->local, e->size, e->lkey};
	struct ibv_send_wr wr = {.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED}, *bad;

	return ibv_post_send(e->qp, &wr, &bad);
}

static int repost(struct end *e)
{
	struct ibv_sge sge = {e->local, e->size, e->lkey};
	struct ibv_recv_wr wr = {.sg_list = &sge, .num_sge = 1}, *bad;

	return ibv_post_recv(e->qp, &wr, &bad);
}

// doze follows an empty poll. It arms the CQ, which must then be polled again,
// or if it is armed sleeps until the event.
static int doze(struct end *e)
{
	struct ibv_cq *cq;
	void *context;

	e->armed = !e->armed;
	if (e->armed)
		return ibv_req_notify_cq(e->cq, 0);
	while (ibv_get_cq_event(e->cq->channel, &cq, &context))
		if (errno != EINTR)
			return errno;
	ibv_ack_cq_events(cq, 1);
	return 0;
}

static int receive_one(struct end *e, int sleep)
{
	for (int received = 0; !received;) {
		int got = reap(e, &received);
		if (got == 0 && sleep)
			got = doze(e);
		else if (got > 0)
			got = 0;
		if (got)
			return got;
	}
	return repost(e);
}

int volley(struct end *a, struct end *b, int n)
{
	int err = 0;

	while (n-- && !err)
		err = send_one(a) ?: receive_one(b, 0) ?: send_one(b) ?: receive_one(a, 0);
	return err;
}

int ping(struct end *e, int n)
{
	int err = 0;

	while (n-- && !err)
		err = send_one(e) ?: receive_one(e, 1);
	return err;
}

int echo(struct end *e, int n)
{
	int err = 0;

	while (n-- && !err)
		err = receive_one(e, 1) ?: send_one(e);
	return err;
}
