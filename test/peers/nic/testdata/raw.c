// Checks raw packet QPs of the software ConnectX through libibverbs:
// segmentation, checksum offload and flow steering.
#include "rig.h"
#include <arpa/inet.h>

enum { ETH = 14, IPV4 = 20, IPV6 = 40, TCP = 20, UDP = 8, SLOT = 2048, PORT = 7000 };

static struct ibv_qp *raw_qp(uint32_t flags)
{
	struct ibv_qp *qp = ibv_create_qp_ex(ctx, &(struct ibv_qp_init_attr_ex){
		.send_cq = send_cq, .recv_cq = recv_cq, .cap = {DEPTH, DEPTH, 1, 1, 0}, .qp_type = IBV_QPT_RAW_PACKET,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_MAX_TSO_HEADER | IBV_QP_INIT_ATTR_CREATE_FLAGS,
		.pd = pd, .max_tso_header = 128, .create_flags = flags});
	struct ibv_qp_attr attr = {.port_num = 1};
	MUST(qp);
	move(qp, IBV_QPS_INIT, attr, IBV_QP_PORT);
	move(qp, IBV_QPS_RTR, attr, 0);
	move(qp, IBV_QPS_RTS, attr, 0);
	for (int i = 0; i < DEPTH; i++)
		post_recv(qp, HALF + i * SLOT, SLOT);
	return qp;
}

static void put16(unsigned char *p, int x) { p[0] = x >> 8, p[1] = x; }
static int get16(const unsigned char *p) { return p[0] << 8 | p[1]; }

// A flow is the kind of packet that a check sends and steers.
struct flow {
	int ip, l4; // the sizes of the headers
	int host, port; // the last byte of the destination address, and its port
};

// headers writes them with no checksums, and returns their size.
static int headers(unsigned char *p, struct flow f, int payload)
{
	unsigned char *ip = p + ETH, *l4 = ip + f.ip;
	int protocol = f.l4 == TCP ? IPPROTO_TCP : IPPROTO_UDP;
	memset(p, 0, ETH + f.ip + f.l4);
	p[0] = 2, p[5] = 0x42, p[6] = 2, p[11] = 0x43;
	put16(p + 12, f.ip == IPV4 ? 0x0800 : 0x86dd);
	if (f.ip == IPV4) {
		ip[0] = 0x45, ip[5] = 100, ip[8] = 64, ip[9] = protocol, ip[15] = 1;
		put16(ip + 2, IPV4 + f.l4 + payload);
	} else {
		ip[0] = 0x60, ip[6] = protocol, ip[7] = 64, ip[23] = 1;
		put16(ip + 4, f.l4 + payload);
	}
	l4[-1] = f.host;
	put16(l4, 999);
	put16(l4 + 2, f.port);
	if (f.l4 == TCP)
		l4[12] = 5 << 4, l4[13] = 0x19; // ACK, PSH and FIN
	else
		put16(l4 + 4, UDP + payload);
	return ETH + f.ip + f.l4;
}

static struct ibv_flow *steer(struct ibv_qp *qp, struct flow f)
{
	struct ibv_flow_spec_eth eth = {IBV_FLOW_SPEC_ETH, sizeof eth, {.dst_mac = {2, [5] = 0x42}}, {.dst_mac = {255, 255, 255, 255, 255, 255}}};
	struct ibv_flow_spec_ipv4 v4 = {IBV_FLOW_SPEC_IPV4, sizeof v4, {.dst_ip = htonl(f.host)}, {.dst_ip = ~0U}};
	struct ibv_flow_spec_ipv6 v6 = {IBV_FLOW_SPEC_IPV6, sizeof v6, {.dst_ip[15] = f.host}, {.dst_ip[15] = 255}};
	struct ibv_flow_spec_tcp_udp l4 = {f.l4 == TCP ? IBV_FLOW_SPEC_TCP : IBV_FLOW_SPEC_UDP, sizeof l4,
					   {.dst_port = htons(f.port)}, {.dst_port = 0xffff}};
	struct { struct ibv_flow_attr attr; char specs[256]; } rule = {.attr = {.num_of_specs = 3, .port = 1}};
	char *end = mempcpy(rule.specs, &eth, sizeof eth);
	end = f.ip == IPV4 ? mempcpy(end, &v4, sizeof v4) : mempcpy(end, &v6, sizeof v6);
	memcpy(end, &l4, sizeof l4);
	struct ibv_flow *flow = ibv_create_flow(qp, &rule.attr);
	MUST(flow);
	return flow;
}

static int sums_to_ones(const unsigned char *p, int n, unsigned sum)
{
	for (int i = 0; i < n; i++)
		sum += i % 2 ? p[i] : p[i] << 8;
	return sum % 0xffff == 0;
}

static int checksums_hold(const unsigned char *frame, int length, struct flow f)
{
	int addresses = f.ip == IPV4 ? 8 : 32, l4 = length - ETH - f.ip;
	return (f.ip == IPV6 || sums_to_ones(frame + ETH, IPV4, 0)) &&
	       sums_to_ones(frame + ETH + f.ip - addresses, addresses + l4, l4 + (f.l4 == TCP ? IPPROTO_TCP : IPPROTO_UDP));
}

static void tso(void)
{
	enum { MSS = 1000, PAYLOAD = 3 * MSS + 333 };
	for (int version = 0; version < 2; version++) {
		struct flow f = {version ? IPV6 : IPV4, TCP, 2, PORT};
		struct ibv_qp *qp = raw_qp(0);
		unsigned char header[128];
		int size = headers(header, f, 0);
		steer(qp, f);
		struct ibv_send_wr wr = {.opcode = IBV_WR_TSO, .send_flags = IBV_SEND_IP_CSUM, .tso = {header, size, MSS}};
		EQUAL(perform(qp, wr, section(0, PAYLOAD)), IBV_WC_SUCCESS);
		for (int sent = 0; sent < PAYLOAD; sent += MSS) {
			struct ibv_wc wc = next(recv_cq);
			unsigned char *frame = buf + wc.wr_id, *ip = frame + ETH, *tcp = ip + f.ip;
			int last = sent + MSS >= PAYLOAD, n = last ? PAYLOAD - sent : MSS;
			EQUAL(wc.byte_len, size + n);
			EQUAL(get16(ip + (version ? 4 : 2)), (version ? 0 : IPV4) + TCP + n);
			MUST(version || get16(ip + 4) == 100 + sent / MSS);
			EQUAL(get16(tcp + 6), sent);
			EQUAL(tcp[13], last ? 0x19 : 0x10);
			MUST(!memcmp(frame + size, buf + sent, n) && checksums_hold(frame, wc.byte_len, f));
		}
		MUST(empty(recv_cq));
	}
}

// send_frame sends 51 bytes of payload and returns the receives that follow.
static int send_frame(struct ibv_qp *qp, struct flow f, unsigned flags, struct ibv_wc *wc)
{
	struct ibv_send_wr wr = {.opcode = IBV_WR_SEND, .send_flags = flags};
	EQUAL(perform(qp, wr, section(0, headers(buf, f, 51) + 51)), IBV_WC_SUCCESS);
	return ibv_poll_cq(recv_cq, 1, wc);
}

static void checksums(void)
{
	struct flow f = {IPV4, UDP, 2, PORT};
	struct ibv_qp *qp = raw_qp(0);
	struct ibv_wc wc;
	steer(qp, f);
	for (int offload = 0; offload < 2; offload++) {
		EQUAL(send_frame(qp, f, offload ? IBV_SEND_IP_CSUM : 0, &wc), 1);
		EQUAL(checksums_hold(buf + wc.wr_id, wc.byte_len, f), offload);
		EQUAL(!!(wc.wc_flags & IBV_WC_IP_CSUM_OK), offload);
	}
}

static void steering(void)
{
	const struct flow flows[] = {{IPV4, UDP, 2, PORT}, {IPV4, TCP, 2, PORT}, {IPV6, UDP, 2, PORT}, {IPV6, TCP, 2, PORT}};
	struct ibv_qp *sender = raw_qp(0), *receiver = raw_qp(0);
	struct ibv_wc wc;
	for (int rule = 0; rule < 4; rule++) {
		struct flow f = flows[rule];
		struct ibv_flow *flow = steer(receiver, f);
		for (int sent = 0; sent < 4; sent++)
			EQUAL(send_frame(sender, flows[sent], 0, &wc), sent == rule);
		EQUAL(send_frame(sender, (struct flow){f.ip, f.l4, 3, PORT}, 0, &wc), 0);
		EQUAL(send_frame(sender, (struct flow){f.ip, f.l4, 2, PORT + 1}, 0, &wc), 0);
		MUST(!ibv_destroy_flow(flow));
		EQUAL(send_frame(sender, f, 0, &wc), 0);
	}
}

static void vlan(void)
{
	enum { TAG = 4, MACS = 12 };
	struct flow f = {IPV4, UDP, 2, PORT};
	int size = TAG + headers(buf + TAG, f, 51) + 51;
	memmove(buf, buf + TAG, MACS);
	put16(buf + MACS, 0x8100);
	put16(buf + MACS + 2, 5);
	for (int stripped = 0; stripped <= TAG; stripped += TAG) {
		struct ibv_qp *qp = raw_qp(stripped ? IBV_QP_CREATE_CVLAN_STRIPPING : 0);
		struct ibv_flow *flow = steer(qp, f);
		EQUAL(perform(qp, (struct ibv_send_wr){.opcode = IBV_WR_SEND}, section(0, size)), IBV_WC_SUCCESS);
		struct ibv_wc wc = next(recv_cq);
		EQUAL(wc.byte_len, size - stripped);
		MUST(!memcmp(buf + wc.wr_id + MACS, buf + MACS + stripped, size - stripped - MACS) && !ibv_destroy_flow(flow));
	}
}

int main(int argc, char **argv)
{
	static const struct check checks[] = {{"tso", tso}, {"checksums", checksums}, {"steering", steering}, {"vlan", vlan}, {0}};
	return run_checks(checks, argv + (argc > 0));
}
