//go:build !race

package latch

import "slices"

// This file runs a few small programs in every order that an amd64 processor allows. model_test.go has the programs.
//
// It has one goroutine, so the race detector would only slow it.
//
// A plain store waits in its thread's buffer, where only that thread sees it, and reaches memory at any later
// moment, oldest first. A locked instruction empties its own thread's buffer, and a fence empties all.

const (
	maxThreads = 3
	bufferSize = 4
)

// A variable is a word of shared memory.
type variable uint8

const (
	varWord     variable = iota // Lock.word
	varShut                     // the shut bit of Lock.flags
	varEnding                   // sender.ending
	varFreeing                  // sender.freeing, a mutex
	varFreeRing                 // whether sender.freeRing is set
	variables
)

type store struct {
	to    variable
	value uint8
}

type storeBuffer struct {
	stores [bufferSize]store
	length uint8
}

// A machine is one state of memory and of all threads.
type machine struct {
	memory  [variables]uint8
	buffers [maxThreads]storeBuffer
	threads [maxThreads]*position
	facts   facts
}

func (m *machine) load(thread int, v variable) uint8 {
	buffer := &m.buffers[thread]
	for _, s := range slices.Backward(buffer.stores[:buffer.length]) {
		if s.to == v {
			return s.value
		}
	}
	return m.memory[v]
}

func (m *machine) retireStore(thread int) {
	buffer := &m.buffers[thread]
	m.memory[buffer.stores[0].to] = buffer.stores[0].value
	copy(buffer.stores[:], buffer.stores[1:])
	buffer.stores[bufferSize-1] = store{}
	buffer.length--
}

func (m *machine) drain(thread int) {
	for m.buffers[thread].length > 0 {
		m.retireStore(thread)
	}
}

// A step is what a thread does at once. It is not ready while the thread has to wait.
type step func(m *machine) (result uint8, ready bool)

// A position is how far a program has come, which the results of its steps so far decide.
type position struct {
	results []uint8
	next    step
	after   map[uint8]*position
}

// end is where every program ends, whatever its results were.
var end = new(position)

// A thread finds a program's next step, by running the program from its start with the results that are known.
type thread struct {
	index   int
	variant variant
	results []uint8
}

// do returns the known result of a step. At the first step that has none, it leaves the program by a panic.
func (t *thread) do(s step) uint8 {
	if len(t.results) == 0 {
		panic(s)
	}
	result := t.results[0]
	t.results = t.results[1:]
	return result
}

func (t *thread) act(f func(m *machine)) {
	t.do(func(m *machine) (uint8, bool) {
		f(m)
		return 0, true
	})
}

func (t *thread) load(v variable) uint8 {
	return t.do(func(m *machine) (uint8, bool) { return m.load(t.index, v), true })
}

func (t *thread) storePlain(v variable, value uint8) {
	t.act(func(m *machine) {
		buffer := &m.buffers[t.index]
		buffer.stores[buffer.length] = store{v, value}
		buffer.length++
		if t.variant.atomicStores {
			m.drain(t.index)
		}
	})
}

func (t *thread) storeAtomic(v variable, value uint8) {
	t.act(func(m *machine) {
		m.drain(t.index)
		m.memory[v] = value
	})
}

func (t *thread) compareAndSwap(v variable, old, value uint8) bool {
	return t.do(func(m *machine) (uint8, bool) {
		m.drain(t.index)
		if m.memory[v] != old {
			return 0, true
		}
		m.memory[v] = value
		return 1, true
	}) == 1
}

func (t *thread) fence() {
	t.act(func(m *machine) {
		for other := range maxThreads {
			m.drain(other)
		}
	})
}

// waitUntil stands for spinning and parking.
func (t *thread) waitUntil(done func(load func(variable) uint8) bool) {
	t.do(func(m *machine) (uint8, bool) {
		return 0, done(func(v variable) uint8 { return m.load(t.index, v) })
	})
}

type program func(*thread)

// An explorer visits every state that its programs can reach.
type explorer struct {
	programs []program
	variant  variant
	sought   violation
	seen     map[machine]bool
	found    map[violation]bool
}

// explore returns all that can go wrong, and the number of states. It stops early if it finds what is sought.
func explore(v variant, programs []program, sought violation) (found map[violation]bool, states int) {
	e := explorer{programs, v, sought, map[machine]bool{}, map[violation]bool{}}
	var start machine
	for i := range programs {
		start.threads[i] = e.locate(i, nil)
	}
	e.visit(start)
	return e.found, len(e.seen)
}

func (e *explorer) locate(index int, results []uint8) (p *position) {
	p = &position{results: results, after: map[uint8]*position{}}
	defer func() {
		switch stopped := recover().(type) {
		case nil:
		case step:
			p.next = stopped
		default:
			panic(stopped)
		}
	}()
	e.programs[index](&thread{index, e.variant, results})
	return end
}

func (e *explorer) visit(m machine) {
	if e.seen[m] || e.found[e.sought] {
		return
	}
	e.seen[m] = true
	if m.facts.violation != "" {
		e.found[m.facts.violation] = true
		return
	}
	moved, ended := false, true
	for i, at := range m.threads[:len(e.programs)] {
		if next := m; m.buffers[i].length > 0 {
			next.retireStore(i)
			e.visit(next)
			moved = true
		}
		if at != end {
			ended = false
			moved = e.advance(m, i) || moved
		}
	}
	switch {
	case moved:
	case !ended:
		e.found[deadlock] = true
	case !m.facts.freed:
		e.found[ringLeaked] = true
	}
}

// advance visits what follows a thread's next step, and reports whether that was ready.
func (e *explorer) advance(m machine, index int) bool {
	at := m.threads[index]
	result, ready := at.next(&m)
	if !ready {
		return false
	}
	if at.after[result] == nil {
		at.after[result] = e.locate(index, append(slices.Clone(at.results), result))
	}
	m.threads[index] = at.after[result]
	e.visit(m)
	return true
}
