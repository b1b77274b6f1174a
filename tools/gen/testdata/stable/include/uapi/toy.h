#include <linux/types.h>

struct toy_create_qp_resp {
	__u8 port;
	__u64 handle;
	short delta;
	__u32 tail[];
};

struct toy_outer {
	__u8 first;
	struct toy_create_qp_resp resp[2];
	void *pointer;
};

struct toy_order {
	__be16 a;
	__be32 b;
	__be64 c;
};

struct toy_packed {
	__u8 a;
	__u32 b;
	__u8 c;
	__u16 d;
} __attribute__((packed));

struct toy_unions {
	__u8 kind;
	union {
		__u8 small;
		__u32 whole;
		struct {
			__u16 low, high;
		};
	};
	union {
		__u8 raw[9];
		struct {
			__u64 addr;
		} rdma;
	} wr;
};

struct toy_bits {
	__u8 first;
	__u8 low : 3, middle : 2;
	__u16 high : 3, next : 4;
};

struct toy_wide_bits { __u16 wide : 9; };
struct toy_signed_bits { int delta : 2; };
struct toy_float { float ratio; };

enum toy_state { TOY_STATE_RESET, TOY_STATE_RTS = 3, TOY_STATE_COUNT };
enum { TOY_NEGATIVE = -2, TOY_NEXT };
enum { TOY_TOP = 1ULL << 63 };

#define TOY_ID(n, type) (3U << 30 | sizeof(type) << 16 | (n))
#define TOY_IOCTL TOY_ID(1, struct toy_create_qp_resp)
