package connectx

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/pci"
)

// A fault is a provider's mistake, made on the first of two connected RC QPs.
type fault func(a, b *end)

func expectViolations(t *testing.T, o Options, faults map[string]fault) {
	for message, commit := range faults {
		t.Run(message, func(t *testing.T) {
			r := newRig(t, o)
			a, b := r.pair(serviceRC, nil)
			b.postReceive(512)
			b.postReceive(512)
			require.NoError(t, r.Violations())
			commit(a, b)
			err := r.Violations()
			require.ErrorIs(t, err, pci.ErrViolation)
			assert.ErrorContains(t, err, message)
		})
	}
}

func TestDoorbellViolations(t *testing.T) {
	expectViolations(t, Options{}, map[string]fault{
		"one aligned 8-byte store":   func(a, _ *end) { a.Write(0, rigUAR*pageSize+uarRegisters, 4, 0) },
		"where there is no register": func(a, _ *end) { a.store(rigUAR*pageSize+0x100, 0) },
		"which is write-only":        func(a, _ *end) { a.Read(0, rigUAR*pageSize+uarRegisters, 1) },
		"QP 0x40, which does not exist": func(a, _ *end) {
			a.number &= 0xffff
			a.post(opNop)
		},
		"rung through UAR 17": func(a, _ *end) {
			a.half = pageSize
			a.post(opNop)
		},
		"rung in state RESET": func(a, _ *end) { a.newEnd(serviceRC, nil).post(opNop) },
		"rung in state RTR": func(a, _ *end) {
			c := a.newEnd(serviceRC, nil)
			c.modify("RST2INIT_QP", nil)
			c.modify("INIT2RTR_QP", nil)
			c.post(opNop)
		},
		"has no send queue":                func(a, _ *end) { a.newEnd(serviceRC, fields{qpNoSQ: 1}).post(opNop) },
		"differs from the WQE in the ring": func(a, _ *end) { a.write(a.build(opNop)[:doorbellSize]) },
		"a WQE of no segments": func(a, _ *end) {
			w := a.build(opNop)
			w[7] = 0
			a.submitWQE(w)
		},
		"were rung already": func(a, _ *end) {
			w := a.build(opNop)
			a.submitWQE(w)
			a.write(w[:doorbellSize])
		},
		"up to 1, but the doorbell record holds 0": func(a, _ *end) {
			w := a.queue(a.build(opNop))
			clear(a.RAM[a.record:][:8])
			a.write(w[:doorbellSize])
		},
		"up to 1, but the doorbell record holds 2": func(a, _ *end) {
			first := a.queue(a.build(opNop))
			a.queue(a.build(opNop))
			a.write(first[:doorbellSize])
		},
		"send queue overrun": func(a, _ *end) {
			for range depth + 1 {
				w := a.build(opNop)
				w[controlFlags] = 0
				a.submitWQE(w)
			}
		},
		"leaves RESET with 1 in its send doorbell record": func(a, _ *end) {
			a.post(opNop)
			a.modify("2RST_QP", nil)
			a.modify("RST2INIT_QP", nil)
		},
	})
}

func TestBlueFlameViolations(t *testing.T) {
	expectViolations(t, Options{}, map[string]fault{
		"but the ring has": func(a, _ *end) {
			w := a.flame(opSend, a.local(8))
			w[segmentSize+3]++
			a.write(w)
		},
		"torn after 32 of 64 bytes": func(a, _ *end) {
			a.write(a.flame(opSend, a.local(8))[:32])
			a.post(opNop)
			a.post(opNop)
		},
		"store at byte 64, after 64 of 64": func(a, _ *end) { a.write(record(a.flame(opNop)).clone(2 * entrySize)) },
		"store at byte 16, after 8": func(a, _ *end) {
			a.post(opNop)
			a.store(rigUAR*pageSize+uarRegisters+16, 0)
		},
		"to the same half": func(a, _ *end) {
			a.write(a.flame(opNop))
			a.half = 0
			a.write(a.flame(opNop))
		},
		"but the register takes 256": func(a, _ *end) {
			a.write(a.flame(opSend, bytes.Repeat(a.local(1), 16))[:halfSize])
		},
	})
	expectViolations(t, Options{NoBlueFlame: true}, map[string]fault{
		"without write combining": func(a, _ *end) { a.write(a.flame(opNop)) },
	})
}

// beforeNop posts a damaged NOP and then rings for a sound one.
func beforeNop(damage func(w []byte)) fault {
	return func(a, _ *end) {
		w := a.build(opNop)
		damage(w)
		a.queue(w)
		a.post(opNop)
	}
}

func TestWQEViolations(t *testing.T) {
	remote := remoteSegment(0, 0)
	datagram := func(op operation, av fields) fault {
		return func(a, _ *end) {
			c, d := a.pair(serviceUD, nil)
			c.post(op, addressVector(d, av))
		}
	}
	expectViolations(t, Options{}, map[string]fault{
		"its index is 5":         beforeNop(func(w []byte) { w[2] = 5 }),
		"its QP number is":       beforeNop(func(w []byte) { w[6]++ }),
		"it has 0 segments":      beforeNop(func(w []byte) { w[7] = 0 }),
		"it has 9 segments":      beforeNop(func(w []byte) { w[7] = 9 }),
		"with modifier 0x1":      beforeNop(func(w []byte) { w[0] = 1 }),
		"opcode 0x7f":            func(a, _ *end) { a.post(0x7f) },
		"opcode 0x8 ":            datagram(opWrite, nil),
		"not marked as extended": datagram(opSend, fields{avExtended: 0}),
		"1 segments are too few": func(a, _ *end) { a.post(opWrite) },
		"2 segments are too few": func(a, _ *end) { a.post(opSend, inlineSegment("thirteen long")[:segmentSize]) },
		"5000 bytes of inline":   func(a, _ *end) { a.post(opSend, dataSegment(inlineFlag|5000, 0, 0)) },
		"reads as 2 GiB":         func(a, _ *end) { a.post(opSend, a.local(0)) },
		"has inline data":        func(a, _ *end) { a.post(opRead, remote, inlineSegment("x")) },
		"an atomic has 4 bytes":  func(a, _ *end) { a.post(opFetchAdd, remote, remote, a.local(4)) },
		"a read has 31 data segments": func(a, b *end) {
			c := a.newEnd(serviceRC, fields{qpLogSQSize: logDepth + 1})
			c.connect(b, nil)
			w := c.build(opRead, remote, bytes.Repeat(a.local(1), 31))
			c.queue(w)
			copy(c.RAM[c.ring+depth*rigStride:], w)
			c.write(w[:doorbellSize])
		},
		"no fence after a UMR": func(a, _ *end) {
			a.queue(a.bind(a.newWindow(nil), nil))
			a.post(opNop)
		},
		"less than its translation table": func(a, _ *end) {
			w := a.bind(a.newWindow(nil), fields{umrInline: 0})[:segmentSize+umrControlSize+contextSize+segmentSize]
			w[7] = byte(len(w) / segmentSize)
			a.submitWQE(w)
		},
		"DMA outside RAM": func(a, _ *end) { a.post(opSend, dataSegment(8, a.key, rigRAM-7)) },
	})
}

func TestEthernetViolations(t *testing.T) {
	expectViolations(t, Options{Ethernet: true, InlineL2: true}, map[string]fault{
		"the device needs 18": func(a, _ *end) { a.newRawSQ().post(opSend, make([]byte, segmentSize), a.local(64)) },
		"source port 0x0 is below": func(a, _ *end) {
			in := a.withPages()
			in.from(cmdContext).set(fields{{0, 16}: 0xfe80, roceVersion: roceV2})
			a.must("SET_ROCE_ADDRESS", in)
			a.post(opSend)
		},
	})
}

func TestQueueViolations(t *testing.T) {
	shared := func(posted uint32, link uint16) fault {
		return func(a, _ *end) {
			srq, list, record := a.newSRQ()
			c, _ := a.sender(srq, nil)
			be.PutUint32(a.RAM[record:], posted)
			be.PutUint16(a.RAM[list+srqNext:], link)
			c.post(opSend)
			c.post(opSend)
		}
	}
	expectViolations(t, Options{}, map[string]fault{
		"receive queue overrun": func(a, b *end) {
			for range depth - 1 {
				b.postReceive(8)
			}
			a.post(opSend)
		},
		"8 receives posted to a list of 8": shared(depth, 1),
		"links to WQE 8 of 8":              shared(2, depth),
		"consumer index 1 in the doorbell record": func(a, _ *end) {
			be.PutUint32(a.RAM[a.cq.record:], 1)
			a.post(opNop)
		},
		"CQ 0x5, which does not exist": func(a, _ *end) { a.store(rigUAR*pageSize+uarArmCQ, 5) },
		"armed through UAR 17":         func(a, _ *end) { a.store((rigUAR+1)*pageSize+uarArmCQ, uint64(a.cq.number)) },
		"its doorbell record holds 0x0": func(a, _ *end) {
			a.store(rigUAR*pageSize+uarArmCQ, armSolicitedOnly<<32|uint64(a.cq.number))
		},
		"sequence number 1 after 0 events": func(a, _ *end) { a.cq.arm(1 << armSequenceShift) },
		"armed at index 3":                 func(a, _ *end) { a.cq.arm(3) },
		"which is not allocated":           func(a, _ *end) { a.Read(0, memicStart, 4) },
		"takes aligned 4-byte words": func(a, _ *end) {
			in := a.withPages()
			in.set(fields{memicAddress: memicStart, memicLength: 64})
			a.must("ALLOC_MEMIC", in)
			a.Write(0, memicStart+1, 1, 0)
		},
		"bytes of input": func(a, _ *end) {
			be.PutUint32(a.RAM[slotInputSize:], maxCommandSize+1)
			a.Write(0, regCommandDoorbell, 4, 1<<24)
		},
	})
}
