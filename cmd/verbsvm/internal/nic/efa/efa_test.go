package efa

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestReadsFinishOutOfOrder(t *testing.T) {
	g := newGuest(t)
	copy(g.RAM[dataPages:], "contents")
	for range 5 { // past the end of the send ring
		var posted []outcome
		for id := range uint16(10) {
			g.write(g.read(id))
			posted = append(posted, outcome{sendQueue, id, statusOK})
		}
		g.ring()
		got := g.poll()
		assert.ElementsMatch(t, posted, got)
		assert.NotEqual(t, posted, got)
	}
	assert.Equal(t, "contents", string(g.RAM[dataPages+pageSize:][:8]))
}

func TestSendWaitsForAReceive(t *testing.T) {
	g := newGuest(t)
	g.post(g.send(1, "hello"))
	require.Empty(t, g.poll())
	g.postReceive(2, 5, recvFirst|recvLast)
	assert.Equal(t, []outcome{{recvQueue, 2, statusOK}, {sendQueue, 1, statusOK}}, g.poll())
	assert.Equal(t, "hello", string(g.RAM[dataPages+2*pageSize:][:5]))
}

func TestErrorStateAndDestructionFlushBothQueues(t *testing.T) {
	for _, end := range []func(*guest){
		func(g *guest) { g.enter(stateError) },
		func(g *guest) { submit(g, opDestroyQP, uint32(0)) },
	} {
		g := newGuest(t)
		g.postReceive(2, 5, recvFirst|recvLast)
		g.post(g.read(1))
		end(g)
		assert.ElementsMatch(t, []outcome{{recvQueue, 2, statusFlushed}, {sendQueue, 1, statusFlushed}}, g.poll())
	}
}

func TestAnApplicationsMistakeFailsItsRequest(t *testing.T) {
	for name, c := range map[string]struct {
		offset       int
		first, later status
	}{
		"destination QP": {4, statusBadDestinationQP, statusOK},
		"Q_Key":          {16, statusBadDestinationQP, statusOK},
		"remote key":     {38, statusBadRemoteAddress, statusOK},
		"remote address": {43, statusBadRemoteAddress, statusOK},
		"address handle": {12, statusBadHandle, statusFlushed},
		"local key":      {54, statusBadLocalKey, statusFlushed},
	} {
		t.Run(name, func(t *testing.T) {
			g := newGuest(t)
			descriptor := g.read(1)
			descriptor[c.offset]++
			g.post(descriptor)
			assert.Equal(t, []outcome{{sendQueue, 1, c.first}}, g.poll())
			g.post(g.read(2))
			assert.Equal(t, []outcome{{sendQueue, 2, c.later}}, g.poll())
		})
	}
}

func TestAProvidersMistakeIsAViolation(t *testing.T) {
	flip := func(offset int, bits byte) func(*guest) {
		return func(g *guest) {
			descriptor := g.read(1)
			descriptor[offset] ^= bits
			g.post(descriptor)
		}
	}
	batch := func(g *guest, first, n uint16) {
		for id := range n {
			g.write(g.read(first + id))
		}
		g.ring()
	}
	for want, mistake := range map[string]func(*guest){
		"phase is wrong":           flip(3, 0x01),
		"control bits are wrong":   flip(3, 0x10),
		"operation is unknown":     flip(2, 0x04),
		"cannot be inline":         flip(2, 0x20),
		"a read has immediate":     flip(2, 0x10),
		"number of buffers":        flip(6, 0x01),
		"reserved bytes":           flip(31, 0x01),
		"reserved bits of a key":   flip(55, 0x01),
		"lengths differ":           flip(32, 0x01),
		"not wholly written":       func(g *guest) { g.post(g.read(1)[:56]) },
		"but 0 were written":       func(g *guest) { g.sends++; g.ring() },
		"written twice":            func(g *guest) { g.write(g.read(1)); g.sends--; g.write(g.read(1)) },
		"too long for one":         func(g *guest) { batch(g, 0, 17) },
		"still outstanding":        func(g *guest) { batch(g, 0, 1); batch(g, 0, 1) },
		"already full":             func(g *guest) { batch(g, 0, 16); batch(g, 16, 16); batch(g, 32, 1) },
		"aligned 64-bit stores":    func(g *guest) { g.Write(ringBAR, ringSkew, 4, 0) },
		"outside every send ring":  func(g *guest) { g.Write(ringBAR, 0, 8, 0) },
		"write-only":               func(g *guest) { g.Read(ringBAR, ringSkew, 8) },
		"doorbells take 4":         func(g *guest) { g.Write(registerBAR, doorbellBase, 8, 0) },
		"16-bit producer counter":  func(g *guest) { g.sends = 1 << 16; g.ring() },
		"has no doorbell":          func(g *guest) { g.Write(registerBAR, doorbellBase+pageSize, 4, 0) },
		"send doorbell in state 1": func(g *guest) { g.enter(stateInit); g.post(g.read(1)) },
		"no last descriptor":       func(g *guest) { g.postReceive(1, 8, recvFirst) },
		"first descriptor":         func(g *guest) { g.postReceive(1, 8, recvLast) },
		"0 unread":                 func(g *guest) { g.cqDoorbell(1) },
		"overran": func(g *guest) {
			for range testCQSize + 1 {
				batch(g, 0, 1)
				g.Advance(wireDelay)
			}
		},
	} {
		t.Run(want, func(t *testing.T) {
			g := newGuest(t)
			mistake(g)
			assert.ErrorContains(t, g.Violations(), want)
		})
	}
}

func TestArmingNeedsTheCurrentSequenceNumber(t *testing.T) {
	g := newGuest(t)
	g.cqDoorbell(cqDoorbellArm)
	require.Empty(t, g.Interrupts)
	g.post(g.read(1))
	g.poll()
	require.Equal(t, []int{1}, g.Interrupts)

	g.Write(registerBAR, regEQDoorbell, 4, eqArm)
	g.cqDoorbell(cqDoorbellArm)
	assert.Len(t, g.Interrupts, 1, "stale sequence number")
	g.cqDoorbell(cqDoorbellArm | 1<<cqDoorbellSequence)
	assert.Len(t, g.Interrupts, 2, "an unread entry fires at once")
}

func TestOptions(t *testing.T) {
	c := DefaultConfig()
	require.NoError(t, c.parse([]string{"write=off", "sub-cqs=4", "max-batch=0", "seed=9"}))
	assert.Equal(t, Config{Read: true, Events: true, SubCQs: 4, Seed: 9}, c)
	for _, option := range []string{"write=no", "sub-cqs=0", "colour=red", "max-batch"} {
		_, err := NewModel([]string{option})
		name, _, _ := strings.Cut(option, "=")
		assert.ErrorContains(t, err, name)
	}
}
