include toy.h
excerpt private.h
prefix toy_

struct toy_create_qp_resp
struct toy_outer
struct toy_order
struct toy_packed
struct toy_unions
struct toy_bits
struct toy_ring
enum toy_state State uint8
omit TOY_STATE_COUNT
enum TOY_NEGATIVE
enum TOY_TOP
const TOY_IOCTL Request # a comment
const TOY_DEPTH
const TOY_MASK
expr SecondID TOY_ID(2, __u8)
