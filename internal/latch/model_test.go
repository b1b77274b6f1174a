//go:build !race

package latch

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// This is a model of lock.go, and of its use in uverbs: batch.go, sendclose.go, QP.destroy and CQ.destroy.
// Each function has the name of the one that it stands for. Parking is left out: a waiter simply waits.

// A violation is something that must never happen.
type violation string

const (
	twoHolders      violation = "two hold the lock"
	holderAfterShut violation = "a holder follows the shut"
	ringAfterFree   violation = "the ring is used after it was freed"
	lateDoorbell    violation = "a doorbell rings for a destroyed queue"
	ringLeaked      violation = "the ring is never freed"
	deadlock        violation = "a thread waits for ever"
)

// facts are what the checks know. No program reads them.
type facts struct {
	held, shut, destroyed, freed bool
	violation                    violation
}

func (f *facts) forbid(happens bool, v violation) {
	if happens {
		f.violation = v
	}
}

// A fault is a mistake that is planted in the model, to show that the checks can fail.
type fault string

const (
	shutLeavesWord    fault = "Shut leaves a free word as it is"
	flagBeforeWord    fault = "Lock reads the flag before the word"
	claimIsAStore     fault = "Claim stores and does not swap"
	retireDoesNotWait fault = "Retire does not wait"
	noFence           fault = "Close has no fence"
	commitLooksFirst  fault = "Commit looks at the flag before it stores its ticket"
	closeNeverWaits   fault = "Close does not wait for a Commit"
	closeAlwaysWaits  fault = "Close waits for any batch"
	freeUnderBatch    fault = "Close frees the ring under an open batch"
	batchNeverFrees   fault = "the last batch does not free the ring"
	anyBatchFrees     fault = "a batch frees the ring although another followed it"
)

// A variant is one build of the model.
type variant struct {
	atomicStores bool // as everywhere but on linux/amd64 without the race detector
	fault        fault
}

func (t *thread) has(f fault) bool { return t.variant.fault == f }

func (t *thread) useRing() {
	t.act(func(m *machine) { m.facts.forbid(m.facts.freed, ringAfterFree) })
}

func (t *thread) ringDoorbell() {
	t.act(func(m *machine) { m.facts.forbid(m.facts.destroyed, lateDoorbell) })
}

func (t *thread) destroy() { t.act(func(m *machine) { m.facts.destroyed = true }) }
func (t *thread) free()    { t.act(func(m *machine) { m.facts.freed = true }) }

// The lock.

func (t *thread) isShut() bool { return t.load(varShut) != 0 }

func (t *thread) look() (word uint8, isShut bool) {
	if t.has(flagBeforeWord) {
		isShut = t.isShut()
		return t.load(varWord), isShut
	}
	return t.load(varWord), t.isShut()
}

// claim is a compare-and-swap, with the checks in the same step.
func (t *thread) claim(word uint8) bool {
	return t.do(func(m *machine) (uint8, bool) {
		m.drain(t.index)
		if m.memory[varWord] != word && !t.has(claimIsAStore) {
			return 0, true
		}
		m.facts.forbid(m.facts.held, twoHolders)
		m.facts.forbid(m.facts.shut, holderAfterShut)
		m.memory[varWord], m.facts.held = word+1, true
		return 1, true
	}) == 1
}

func (t *thread) tryLock() (ticket uint8) {
	if word, isShut := t.look(); !isShut && word&1 == 0 && t.claim(word) {
		return word + 1
	}
	return 0
}

func (t *thread) lock() (ticket uint8) {
	for {
		word, isShut := t.look()
		if isShut {
			return 0
		}
		if word&1 == 0 && t.claim(word) {
			return word + 1
		}
		t.waitUntil(func(load func(variable) uint8) bool { return load(varWord) != word || load(varShut) != 0 })
	}
}

func (t *thread) unlock(ticket uint8) {
	t.act(func(m *machine) { m.facts.held = false })
	t.storePlain(varWord, ticket+1)
}

func (t *thread) holder() (ticket uint8) {
	if word := t.load(varWord); word&1 != 0 {
		return word
	}
	return 0
}

func (t *thread) shut() {
	t.storeAtomic(varShut, 1)
	for !t.has(shutLeavesWord) {
		if word := t.load(varWord); word&1 != 0 || t.compareAndSwap(varWord, word, word+2) {
			break
		}
	}
	t.act(func(m *machine) { m.facts.shut = true })
}

func (t *thread) await(ticket uint8) {
	t.waitUntil(func(load func(variable) uint8) bool { return ticket == 0 || load(varWord) != ticket })
}

// A CQ or a receive queue.

func poll(t *thread) {
	if ticket := t.lock(); ticket != 0 {
		t.useRing()
		t.ringDoorbell()
		t.unlock(ticket)
	}
}

func shutAfter(t *thread) {
	ticket := t.lock()
	t.destroy()
	t.shut()
	t.unlock(ticket)
	t.free()
}

func retire(t *thread) {
	t.shut()
	if !t.has(retireDoesNotWait) {
		t.await(t.holder())
	}
	t.destroy()
	t.free()
}

// A send queue.

func (t *thread) lockFreeing() {
	for !t.compareAndSwap(varFreeing, 0, 1) {
		t.waitUntil(func(load func(variable) uint8) bool { return load(varFreeing) == 0 })
	}
}

func (t *thread) unlockSender(ticket uint8) {
	t.unlock(ticket)
	if !t.isShut() || t.has(batchNeverFrees) {
		return
	}
	t.lockFreeing()
	if t.load(varFreeRing) != 0 && (t.has(anyBatchFrees) || t.holder() == 0) {
		t.free()
	}
	t.storeAtomic(varFreeing, 0)
}

func (t *thread) commit(ticket uint8) {
	sawOpen := t.has(commitLooksFirst) && !t.isShut()
	t.storePlain(varEnding, ticket)
	if !sawOpen && t.isShut() {
		t.useRing()
		t.unlockSender(ticket)
		return
	}
	t.ringDoorbell()
	t.useRing()
	t.unlock(ticket)
}

func (t *thread) shutSender() {
	t.shut()
	ticket := t.holder()
	if ticket == 0 {
		return
	}
	if !t.has(noFence) {
		t.fence()
	}
	if t.has(closeAlwaysWaits) || !t.has(closeNeverWaits) && t.load(varEnding) == ticket {
		t.await(ticket)
	}
}

func (t *thread) release() {
	t.lockFreeing()
	if t.has(freeUnderBatch) || t.holder() == 0 {
		t.free()
	} else {
		t.storePlain(varFreeRing, 1)
	}
	t.storeAtomic(varFreeing, 0)
}

func commitBatch(t *thread) {
	if ticket := t.lock(); ticket != 0 {
		t.useRing()
		t.commit(ticket)
	}
}

func abortBatch(t *thread) {
	if ticket := t.lock(); ticket != 0 {
		t.storePlain(varEnding, ticket)
		t.useRing()
		t.unlockSender(ticket)
	}
}

// reset holds the lock without a batch. Close has excluded the reset itself.
func reset(t *thread) {
	if ticket := t.lock(); ticket != 0 {
		t.unlockSender(ticket)
	}
}

func closeQP(t *thread) {
	if ticket := t.tryLock(); ticket != 0 {
		t.destroy()
		t.shut()
		t.unlockSender(ticket)
	} else {
		t.shutSender()
		t.destroy()
	}
	t.release()
}

func closeWithinBatch(t *thread) {
	ticket := t.lock()
	closeQP(t)
	t.useRing()
	t.commit(ticket)
}

var scenarios = map[string][]program{
	"two polls and Close":          {poll, poll, shutAfter},
	"two polls and Retire":         {poll, poll, retire},
	"two commits and Close":        {commitBatch, commitBatch, closeQP},
	"a commit, an abort and Close": {commitBatch, abortBatch, closeQP},
	"a commit, a reset and Close":  {commitBatch, reset, closeQP},
	"Close within its own batch":   {commitBatch, abortBatch, closeWithinBatch},
}

func TestModelHolds(t *testing.T) {
	variants := map[string]variant{
		"with store buffers":              {},
		"with atomic stores and no fence": {atomicStores: true, fault: noFence},
	}
	for build, v := range variants {
		for name, programs := range scenarios {
			t.Run(build+"/"+name, func(t *testing.T) {
				found, states := explore(v, programs, "")
				t.Logf("%d states", states)
				assert.Empty(t, found)
			})
		}
	}
}

func TestModelFindsPlantedFaults(t *testing.T) {
	for _, c := range []struct {
		fault    fault
		scenario string
		want     violation
	}{
		{shutLeavesWord, "two polls and Retire", holderAfterShut},
		{shutLeavesWord, "two commits and Close", holderAfterShut},
		{flagBeforeWord, "two polls and Close", holderAfterShut},
		{claimIsAStore, "two polls and Close", twoHolders},
		{retireDoesNotWait, "two polls and Retire", ringAfterFree},
		{noFence, "two commits and Close", lateDoorbell},
		{noFence, "a commit, a reset and Close", ringLeaked},
		{commitLooksFirst, "two commits and Close", lateDoorbell},
		{closeNeverWaits, "two commits and Close", lateDoorbell},
		{closeAlwaysWaits, "Close within its own batch", deadlock},
		{freeUnderBatch, "two commits and Close", ringAfterFree},
		{batchNeverFrees, "Close within its own batch", ringLeaked},
		{anyBatchFrees, "a commit, an abort and Close", ringAfterFree},
	} {
		t.Run(string(c.fault)+"/"+c.scenario, func(t *testing.T) {
			found, _ := explore(variant{fault: c.fault}, scenarios[c.scenario], c.want)
			assert.Contains(t, found, c.want)
		})
	}
}
