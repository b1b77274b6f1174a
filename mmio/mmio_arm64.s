#include "go_asm.h"
#include "textflag.h"

// Devices are in the outer shareable domain, which the barriers behind sync/atomic leave out.
#define DMB_OSHLD DMB $0x1
#define DMB_OSHST DMB $0x2
#define DMB_OSH   DMB $0x3
#define DSB_ST    DSB $0xe

// COPY_BLOCK copies the block at R1 to R0 with one store instruction and advances both.
#define COPY_BLOCK \
	VLD1.P const_BlockSize(R1), [V0.D2, V1.D2, V2.D2, V3.D2] \
	VST1.P [V0.D2, V1.D2, V2.D2, V3.D2], const_BlockSize(R0)

// RING_END turns the length in R4 of the ring at R3 into its end.
#define RING_END ADD R4<<6, R3, R4

TEXT ·toDevice(SB), NOSPLIT, $0-0
	DMB_OSHST
	RET

TEXT ·fromDevice(SB), NOSPLIT, $0-0
	DMB_OSHLD
	RET

TEXT ·flushWrites(SB), NOSPLIT, $0-0
	DSB_ST
	RET

TEXT ·read32(SB), NOSPLIT, $0-12
	MOVD  p+0(FP), R0
	MOVWU (R0), R1
	DMB_OSHLD
	MOVW  R1, ret+8(FP)
	RET

TEXT ·read64(SB), NOSPLIT, $0-16
	MOVD p+0(FP), R0
	MOVD (R0), R1
	DMB_OSHLD
	MOVD R1, ret+8(FP)
	RET

TEXT ·write32(SB), NOSPLIT, $0-12
	MOVD  reg+0(FP), R0
	MOVWU value+8(FP), R1
	DMB_OSHST
	MOVW  R1, (R0)
	RET

TEXT ·write64(SB), NOSPLIT, $0-16
	MOVD reg+0(FP), R0
	MOVD value+8(FP), R1
	DMB_OSHST
	MOVD R1, (R0)
	RET

TEXT ·publish(SB), NOSPLIT, $0-12
	MOVD  record+0(FP), R0
	MOVWU value+8(FP), R1
	DMB_OSH
	MOVW  R1, (R0)
	RET

TEXT ·ringWord(SB), NOSPLIT, $0-32
	MOVD  record+0(FP), R5
	MOVWU count+8(FP), R6
	MOVD  reg+16(FP), R0
	MOVD  value+24(FP), R1

	// Or a device that is already busy could see the count and fetch a half-written descriptor.
	DMB_OSHST
	MOVW R6, (R5)

	// Or the write-combined store could overtake the record, and the device read a stale count.
	DSB_ST
	MOVD R1, (R0)

	// Or the doorbell could linger here while another CPU rings a later one.
	DSB_ST
	RET

TEXT ·ringBlock(SB), NOSPLIT, $0-32
	MOVD  record+0(FP), R5
	MOVWU count+8(FP), R6
	MOVD  reg+16(FP), R0
	MOVD  src+24(FP), R1

	// All three barriers are as in ringWord.
	DMB_OSHST
	MOVW R6, (R5)
	DSB_ST
	COPY_BLOCK
	DSB_ST
	RET

TEXT ·ringCopy(SB), NOSPLIT, $0-64
	MOVD  record+0(FP), R5
	MOVWU count+8(FP), R6
	MOVD  reg+16(FP), R0
	MOVD  src+24(FP), R1
	MOVD  n+32(FP), R2
	MOVD  ring_base+40(FP), R3
	MOVD  ring_len+48(FP), R4
	RING_END

	// All three barriers are as in ringWord.
	DMB_OSHST
	MOVW R6, (R5)
	DSB_ST
	CMP  $0, R2
	BLE  flush

next:
	COPY_BLOCK
	CMP  R4, R1
	CSEL EQ, R3, R1, R1
	SUB  $1, R2
	CBNZ R2, next

flush:
	DSB_ST
	RET

TEXT ·push(SB), NOSPLIT, $0-68
	MOVD  dst+0(FP), R0
	MOVD  ring_base+8(FP), R3
	MOVD  ring_len+16(FP), R4
	MOVD  src_base+32(FP), R1
	MOVD  src_len+40(FP), R2
	MOVD  reg+56(FP), R5
	MOVWU value+64(FP), R6
	RING_END

	// Or these blocks could overtake the previous doorbell and overfill the device's batch.
	DSB_ST
	CBZ R2, flush

next:
	COPY_BLOCK
	CMP  R4, R0
	CSEL EQ, R3, R0, R0
	SUB  $1, R2
	CBNZ R2, next

flush:
	// Or the doorbell could announce blocks that are still in this CPU's buffers.
	DSB_ST
	MOVW R6, (R5)
	RET

TEXT ·pushBlock(SB), NOSPLIT, $0-28
	MOVD  dst+0(FP), R0
	MOVD  src+8(FP), R1
	MOVD  reg+16(FP), R5
	MOVWU value+24(FP), R6

	// Both barriers are as in push.
	DSB_ST
	COPY_BLOCK
	DSB_ST
	MOVW R6, (R5)
	RET

TEXT ·copyWords(SB), NOSPLIT, $0-24
	MOVD dst+0(FP), R0
	MOVD src+8(FP), R1
	MOVD n+16(FP), R2

next:
	MOVWU.P 4(R1), R3
	MOVW.P  R3, 4(R0)
	SUB     $1, R2
	CBNZ    R2, next
	DSB_ST
	RET
