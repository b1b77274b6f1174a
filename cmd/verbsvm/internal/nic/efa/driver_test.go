package efa

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/kit"
	"github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/pci"
)

// Where the test's driver keeps things in RAM.
const (
	adminRing   = 0x1000
	answerRing  = 0x2000
	eventRing   = 0x4000
	cqRing      = 0x8000
	recvRing    = 0xc000
	dataPages   = 0x10000
	dataSize    = 4 * pageSize
	dataAddress = 0x7f0000000000

	adminDepth = 32
	testDepth  = 32
	testCQSize = 128
	testQKey   = 0x11111111
)

// guest plays the kernel driver and a provider, with one SRD QP that talks to itself.
type guest struct {
	*pci.Bench
	t            *testing.T
	commands     int
	lkey, rkey   uint32
	sends, recvs int
	polled       int
}

func newGuest(t *testing.T) *guest {
	config := DefaultConfig()
	config.SubCQs = 1
	g := &guest{Bench: pci.NewBench(New(config), 1<<20), t: t}
	for offset, value := range map[uint64]uint64{
		regAdminBase: adminRing, regAdminCaps: adminDepth,
		regAnswerBase: answerRing, regAnswerCaps: adminDepth,
		regInterruptMask: 1,
	} {
		g.Write(registerBAR, offset, 4, value)
	}
	submit(g, opAllocPD, uint32(0))
	submit(g, opAllocUAR, uint32(0))
	submit(g, opCreateEQ, [3]uint32{eqDepth | 1<<16 | 4<<24, eventRing})
	g.Write(registerBAR, regEQDoorbell, 4, eqArm)
	submit(g, opCreateCQ, [6]uint32{cqInterrupts | 8<<8 | testCQSize<<16, 0, cqRing, 0, 0, 1})
	submit(g, opCreateAH, ownAddress)
	keys := submit(g, opRegisterMR, struct {
		_            uint32
		Pages        [4]uint64
		Length       uint64
		Shift, Allow uint8
		_            [6]byte
		Start        uint64
	}{
		Pages:  [4]uint64{dataPages, dataPages + pageSize, dataPages + 2*pageSize, dataPages + 3*pageSize},
		Length: dataSize, Shift: 12, Allow: 7, Start: dataAddress,
	})
	g.lkey, g.rkey = le.Uint32(keys), le.Uint32(keys[4:])
	submit(g, opCreateQP, createQPArguments{
		Transport: transportSRD, RecvBase: recvRing, SendBytes: testDepth * descriptorSize, SendDepth: testDepth,
		RecvBytes: testDepth * recvDescriptorSize, RecvDepth: testDepth,
	})
	g.enter(stateReadyToSend)
	return g
}

// submit runs one admin command, which must succeed, and returns its answer.
func submit[T any](g *guest, op opcode, args T) []byte {
	offset := g.commands % adminDepth * adminEntrySize
	entry := [adminEntrySize]byte{2: byte(op), 3: kit.Phase(g.commands, adminDepth)}
	copy(entry[commandHeaderLen:], succeed(args).body)
	copy(g.RAM[adminRing+offset:], entry[:])
	g.commands++
	g.Write(registerBAR, regAdminDoorbell, 4, uint64(g.commands))
	require.NoError(g.t, g.Violations())
	require.Zero(g.t, g.RAM[answerRing+offset+2], "status of command %d", op)
	return g.RAM[answerRing+offset+answerHeaderLen:]
}

func (g *guest) enter(state qpState) {
	submit(g, opModifyQP, [5]uint32{modifyState | modifyQKey, 0, uint32(state), 0, testQKey})
}

// read returns a descriptor that copies the region's first 8 bytes to its second page.
func (g *guest) read(id uint16) []byte {
	b := make([]byte, descriptorSize)
	le.PutUint16(b, id)
	b[2], b[3], b[6] = 0x81, 0x1c|byte(g.sends/testDepth%2), 1
	le.PutUint32(b[16:], testQKey)
	copy(b[32:], succeed([8]uint32{8, g.rkey, 0, dataAddress >> 32, 8, g.lkey, pageSize, dataAddress >> 32}).body)
	return b
}

// send returns a descriptor with inline data.
func (g *guest) send(id uint16, data string) []byte {
	b := g.read(id)
	b[2], b[6] = 0xa0, byte(copy(b[32:], data))
	return b
}

func (g *guest) write(descriptor []byte) {
	for i := 0; i < len(descriptor); i += 8 {
		g.Write(ringBAR, uint64(ringSkew+g.sends%testDepth*descriptorSize+i), 8, le.Uint64(descriptor[i:]))
	}
	g.sends++
}

func (g *guest) ring() { g.Write(registerBAR, doorbellBase, 4, uint64(g.sends)) }

func (g *guest) post(descriptor []byte) {
	g.write(descriptor)
	g.ring()
}

func (g *guest) postReceive(id, length uint16, control uint32) {
	descriptor := [4]uint32{2 * pageSize, dataAddress >> 32, uint32(id) | uint32(length)<<16, control | g.lkey}
	copy(g.RAM[recvRing+g.recvs%testDepth*recvDescriptorSize:], succeed(descriptor).body)
	g.recvs++
	g.Write(registerBAR, doorbellBase+recvDoorbell, 4, uint64(g.recvs))
}

func (g *guest) cqDoorbell(value uint32) {
	g.Write(registerBAR, doorbellBase+cqDoorbellBase, 4, uint64(value))
}

type outcome struct {
	kind   queueKind
	id     uint16
	status status
}

// poll lets time pass and returns the new completions.
func (g *guest) poll() (outcomes []outcome) {
	g.Advance(time.Second)
	require.NoError(g.t, g.Violations())
	for ; ; g.polled++ {
		entry := g.RAM[cqRing+g.polled%testCQSize*longEntry:]
		if entry[3]&1 != kit.Phase(g.polled, testCQSize) {
			return outcomes
		}
		outcomes = append(outcomes, outcome{queueKind(entry[3] >> 1 & 3), le.Uint16(entry), status(entry[2])})
	}
}
