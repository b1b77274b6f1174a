/* Like a kernel-internal header, this does not compile as a whole. */
#include <linux/missing.h>

struct toy_device {
	spinlock_t lock;
};

static inline int toy_brace(struct toy_device *dev)
{
	enum { TOY_LOG_DEPTH = 1 };
	return dev->lock == '}' ? puts("};") : 0;
}

enum { TOY_LOG_DEPTH = TOY_STATE_RTS + 1, TOY_MASK = GENMASK(5, 4) };

#if IS_ENABLED(CONFIG_TOY)
#define TOY_DEPTH 0
#else
#define TOY_DEPTH BIT(TOY_LOG_DEPTH)
#endif

struct toy_ring {
	u16 slots[TOY_DEPTH];
	u8 last;
} __packed;
