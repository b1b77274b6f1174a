#include "go_asm.h"
#include "textflag.h"

// COPY_BLOCK copies the block at SI to DI in ascending order and advances both.
#define COPY_BLOCK \
	MOVOU 0(SI), X0            \
	MOVOU 16(SI), X1           \
	MOVOU 32(SI), X2           \
	MOVOU 48(SI), X3           \
	MOVOU X0, 0(DI)            \
	MOVOU X1, 16(DI)           \
	MOVOU X2, 32(DI)           \
	MOVOU X3, 48(DI)           \
	ADDQ  $const_BlockSize, SI \
	ADDQ  $const_BlockSize, DI

// RING_END turns the length in DX of the ring at BX into its end.
#define RING_END \
	SHLQ $6, DX \
	ADDQ BX, DX

TEXT ·flushWrites(SB), NOSPLIT, $0-0
	SFENCE
	RET

TEXT ·write32(SB), NOSPLIT, $0-12
	MOVQ reg+0(FP), DI
	MOVL value+8(FP), AX
	MOVL AX, (DI)
	RET

TEXT ·write64(SB), NOSPLIT, $0-16
	MOVQ reg+0(FP), DI
	MOVQ value+8(FP), AX
	MOVQ AX, (DI)
	RET

TEXT ·ringWord(SB), NOSPLIT, $0-32
	MOVQ record+0(FP), BX
	MOVL count+8(FP), AX
	MOVQ reg+16(FP), DI
	MOVQ value+24(FP), SI
	MOVL AX, (BX)

	// Or the write-combined store could overtake the record, and the device read a stale count.
	SFENCE
	MOVQ SI, (DI)

	// Or the doorbell could linger here while another CPU rings a later one.
	SFENCE
	RET

TEXT ·ringBlock(SB), NOSPLIT, $0-32
	MOVQ record+0(FP), BX
	MOVL count+8(FP), AX
	MOVQ reg+16(FP), DI
	MOVQ src+24(FP), SI
	MOVL AX, (BX)

	// Both fences are as in ringWord.
	SFENCE
	COPY_BLOCK
	SFENCE

	// The next WQE goes there. With many QPs it is not cached, and its lock would wait for it: 40% of a post on 64 QPs.
	PREFETCHT0 (SI)
	RET

TEXT ·ringCopy(SB), NOSPLIT, $0-64
	MOVQ record+0(FP), BX
	MOVL count+8(FP), AX
	MOVQ reg+16(FP), DI
	MOVQ src+24(FP), SI
	MOVQ n+32(FP), CX
	MOVL AX, (BX)

	// Both fences are as in ringWord.
	SFENCE
	TESTQ CX, CX
	JLE   flush

next:
	COPY_BLOCK
	DECQ CX
	JNZ  wrap

flush:
	SFENCE

	// As in ringBlock.
	PREFETCHT0 (SI)
	PREFETCHT0 const_BlockSize(SI)
	RET

wrap:
	MOVQ    ring_base+40(FP), BX
	MOVQ    ring_len+48(FP), DX
	RING_END
	CMPQ    SI, DX
	CMOVQEQ BX, SI
	JMP     next

TEXT ·push(SB), NOSPLIT, $0-68
	MOVQ dst+0(FP), DI
	MOVQ ring_base+8(FP), BX
	MOVQ ring_len+16(FP), DX
	MOVQ src_base+32(FP), SI
	MOVQ src_len+40(FP), CX
	MOVQ reg+56(FP), R8
	MOVL value+64(FP), AX
	RING_END

	// Or these blocks could overtake the previous doorbell and overfill the device's batch.
	SFENCE
	TESTQ CX, CX
	JZ    flush

next:
	COPY_BLOCK
	CMPQ    DI, DX
	CMOVQEQ BX, DI
	DECQ    CX
	JNZ     next

flush:
	// Or the doorbell could announce blocks that are still in this CPU's buffers.
	SFENCE
	MOVL AX, (R8)
	RET

// COPY_PAIR loads word by word, because a wider load of words just stored has to wait for them.
#define COPY_PAIR(offset) \
	MOVQ offset(SI), BX     \
	MOVQ (offset+8)(SI), CX \
	MOVQ BX, offset(DI)     \
	MOVQ CX, (offset+8)(DI)

TEXT ·pushBlock(SB), NOSPLIT, $0-28
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ reg+16(FP), R8
	MOVL value+24(FP), AX

	// The caller's lock has done what the first fence of push does.
	COPY_PAIR(0)
	COPY_PAIR(16)
	COPY_PAIR(32)
	COPY_PAIR(48)
	SFENCE
	MOVL AX, (R8)
	RET

TEXT ·copyWords(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ n+16(FP), CX
	XORL DX, DX

next:
	MOVL (SI)(DX*4), AX
	MOVL AX, (DI)(DX*4)
	INCQ DX
	CMPQ DX, CX
	JLT  next
	SFENCE
	RET
