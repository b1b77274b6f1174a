// An SRD peer on stock libefa. It reads the other side's address and prints its own, each as
//
//	GID QP QKEY ADDRESS RKEY
//
// with the numbers in decimal. Each side then sends MESSAGES messages and reads the other's
// region. Message i has i as its immediate data, LENGTH(i) bytes and byte j equal to i + j;
// byte j of a region is j * 7 + j / 256 plus the owner's QP number. The peer prints "done" once
// it has checked all that it received and read, and exits when its input ends.

#include <arpa/inet.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <infiniband/efadv.h>

enum { MESSAGES = 48, SLOT = 8192, REGION = 1 << 16, READS = 16, INLINE = 32, QKEY = 0x5eed, DEPTH = 64 };

#define LENGTH(i) ((i) * (i) * 3)

#define CHECK(condition) \
	do { \
		if (!(condition)) { \
			fprintf(stderr, "peer: line %d: %s (errno %d)\n", __LINE__, #condition, errno); \
			exit(1); \
		} \
	} while (0)

static struct {
	uint8_t out[MESSAGES][SLOT], in[MESSAGES][SLOT], region[REGION], copy[REGION];
} memory;

static struct ibv_pd *pd;
static struct ibv_cq *cq;
static struct ibv_mr *mr;
static struct ibv_qp *qp;

static struct {
	struct ibv_ah *ah;
	uint32_t qp, qkey, rkey;
	uint64_t address;
} other;

static uint8_t region_byte(int j, uint32_t owner)
{
	return j * 7 + j / 256 + owner;
}

static void create_qp(void)
{
	struct ibv_qp_init_attr_ex init = {
		.qp_type = IBV_QPT_DRIVER, .send_cq = cq, .recv_cq = cq, .pd = pd, .sq_sig_all = 1,
		.cap = {DEPTH, DEPTH, 1, 1, INLINE},
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.send_ops_flags = IBV_QP_EX_WITH_SEND_WITH_IMM | IBV_QP_EX_WITH_RDMA_READ,
	};
	struct efadv_qp_init_attr srd = {.driver_qp_type = EFADV_QP_DRIVER_TYPE_SRD};
	struct ibv_qp_attr attr = {.qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = QKEY};

	CHECK(qp = efadv_create_qp_ex(pd->context, &init, &srd, sizeof(srd)));
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY));
	attr.qp_state = IBV_QPS_RTR;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE));
	attr.qp_state = IBV_QPS_RTS;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN));
}

static void set_up(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context;

	CHECK(devices && devices[0] && (context = ibv_open_device(devices[0])));
	CHECK(pd = ibv_alloc_pd(context));
	CHECK(mr = ibv_reg_mr(pd, &memory, sizeof(memory), IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ));
	CHECK(cq = ibv_create_cq(context, 2 * DEPTH, NULL, ibv_create_comp_channel(context), 0));
	create_qp();
	for (int j = 0; j < REGION; j++)
		memory.region[j] = region_byte(j, qp->qp_num);
	for (int i = 0; i < MESSAGES; i++) {
		struct ibv_sge sge = {(uintptr_t)memory.in[i], SLOT, mr->lkey};
		struct ibv_recv_wr wr = {.wr_id = i, .sg_list = &sge, .num_sge = 1}, *bad;

		CHECK(!ibv_post_recv(qp, &wr, &bad));
	}
}

// meet makes its address handle before it answers, since the other side may then read at once.
static void meet(void)
{
	struct ibv_ah_attr path = {.is_global = 1, .port_num = 1};
	char text[INET6_ADDRSTRLEN];
	union ibv_gid gid;

	CHECK(scanf("%45s %" SCNu32 " %" SCNu32 " %" SCNu64 " %" SCNu32, text, &other.qp, &other.qkey, &other.address,
		    &other.rkey) == 5);
	CHECK(inet_pton(AF_INET6, text, &path.grh.dgid) == 1);
	CHECK(other.ah = ibv_create_ah(pd, &path));
	CHECK(!ibv_query_gid(pd->context, 1, 0, &gid));
	printf("%s %u %u %" PRIuPTR " %u\n", inet_ntop(AF_INET6, &gid, text, sizeof(text)), qp->qp_num, QKEY,
	       (uintptr_t)memory.region, mr->rkey);
}

static void post(void)
{
	struct ibv_qp_ex *builder = ibv_qp_to_qp_ex(qp);
	const int piece = REGION / READS;

	ibv_wr_start(builder);
	for (int i = 0; i < MESSAGES; i++) {
		for (int j = 0; j < LENGTH(i); j++)
			memory.out[i][j] = i + j;
		ibv_wr_send_imm(builder, htonl(i));
		ibv_wr_set_ud_addr(builder, other.ah, other.qp, other.qkey);
		if (LENGTH(i) <= INLINE)
			ibv_wr_set_inline_data(builder, memory.out[i], LENGTH(i));
		else
			ibv_wr_set_sge(builder, mr->lkey, (uintptr_t)memory.out[i], LENGTH(i));
	}
	for (int i = 0; i < READS; i++) {
		ibv_wr_rdma_read(builder, other.rkey, other.address + i * piece);
		ibv_wr_set_ud_addr(builder, other.ah, other.qp, other.qkey);
		ibv_wr_set_sge(builder, mr->lkey, (uintptr_t)&memory.copy[i * piece], piece);
	}
	CHECK(!ibv_wr_complete(builder));
}

static struct ibv_wc next_completion(void)
{
	struct ibv_cq *notified;
	struct ibv_wc wc;
	void *cookie;
	int n;

	while (!(n = ibv_poll_cq(cq, 1, &wc))) {
		CHECK(!ibv_req_notify_cq(cq, 0));
		CHECK(!ibv_get_cq_event(cq->channel, &notified, &cookie));
		ibv_ack_cq_events(cq, 1);
	}
	CHECK(n == 1 && wc.status == IBV_WC_SUCCESS);
	return wc;
}

static void check(void)
{
	int seen[MESSAGES] = {0};

	for (int left = 2 * MESSAGES + READS; left > 0; left--) {
		struct ibv_wc wc = next_completion();
		uint32_t i = ntohl(wc.imm_data);

		if (wc.opcode != IBV_WC_RECV)
			continue;
		CHECK(wc.wc_flags & IBV_WC_WITH_IMM && i < MESSAGES && !seen[i]++);
		CHECK(wc.src_qp == other.qp && wc.byte_len == LENGTH(i));
		for (uint32_t j = 0; j < wc.byte_len; j++)
			CHECK(memory.in[wc.wr_id][j] == (uint8_t)(i + j));
	}
	for (int j = 0; j < REGION; j++)
		CHECK(memory.copy[j] == region_byte(j, other.qp));
}

int main(void)
{
	setvbuf(stdout, NULL, _IOLBF, 0);
	set_up();
	meet();
	post();
	check();
	puts("done");
	while (getchar() != EOF)
		;
	return 0;
}
