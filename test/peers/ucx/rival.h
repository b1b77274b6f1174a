// The timed loops of UCX, on its lowest layer, UCT, and its own transport for ConnectX, rc_mlx5.

#pragma once
#include <stdbool.h>
#include <uct/api/uct.h>

enum { MAX_EPS = 64, MAX_REQUESTS = 1024 };

struct request {
	uct_completion_t completion;
	int64_t *sum;
	int id;
};

struct rival {
	// The caller fills these in. Request i uses the bytes at i * slot, here and at the peer.
	char *memory;
	uint64_t remote;
	int requests, slot, size, ep_count, batch;
	bool inlined;

	ucs_async_context_t *async;
	uct_component_h component;
	uct_worker_h worker;
	uct_md_h md;
	uct_iface_h iface;
	uct_mem_h memh;
	uct_rkey_bundle_t rkey;
	uct_ep_h eps[MAX_EPS];
	int64_t sum;
	struct request table[MAX_REQUESTS];
};

// rival_open connects each endpoint to itself. rival_close must follow, also after a failure.
ucs_status_t rival_open(struct rival *, const char *device, const char *port);
void rival_close(struct rival *);

ucs_status_t rival_post(struct rival *, int n);

// rival_poll takes n completions, and returns the sum of their ids, or -1.
int64_t rival_poll(struct rival *, int n);
