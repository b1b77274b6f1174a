package efa

import "encoding/binary"

const (
	adminEntrySize   = 64
	commandHeaderLen = 4
	answerHeaderLen  = 8

	commandPhase        = 1 << 0
	commandHasBuffer    = 1 << 1
	commandBufferChains = 1 << 2
)

type opcode uint8

const (
	opCreateQP opcode = iota + 1
	opModifyQP
	opQueryQP
	opDestroyQP
	opCreateAH
	opDestroyAH
	opRegisterMR
	opDeregisterMR
	opCreateCQ
	opDestroyCQ
	opGetFeature
	opSetFeature
	opGetStats
	opAllocPD
	opDeallocPD
	opAllocUAR
	opDeallocUAR
	opCreateEQ
	opDestroyEQ
)

type adminStatus uint8

const (
	adminOK           adminStatus = 0
	adminNoResources  adminStatus = 1
	adminUnsupported  adminStatus = 3
	adminBadParameter adminStatus = 5
)

// command is one entry of the admin queue.
type command []byte

func (c command) flags() uint8 { return c[3] }

// number is the argument of the commands that only name an object.
func (c command) number() int { return int(le.Uint16(c[commandHeaderLen:])) }

// arguments decodes the body of c into a struct that spells out its layout.
func arguments[T any](c command) (args T) {
	if _, err := binary.Decode(c[commandHeaderLen:], le, &args); err != nil {
		panic(err) // T is one of this package's layouts, and all of them fit.
	}
	return args
}

// answer is the outcome of a command.
type answer struct {
	status adminStatus
	body   []byte
}

func succeed[T any](body T) answer {
	b, err := binary.Append(nil, le, body)
	if err != nil {
		panic(err) // T is one of this package's layouts, and all of them have a fixed size.
	}
	return answer{body: b}
}

// refuse fails a command that no correct driver and provider would have sent.
func (d *Device) refuse(format string, args ...any) answer {
	d.bus.Violation(format, args...)
	return answer{status: adminBadParameter}
}

// runCommands executes the admin queue up to the driver's producer counter.
func (d *Device) runCommands(produced uint16) {
	r := &d.registers
	depth := int(uint16(r.word(regAdminCaps)))
	if depth == 0 || depth != int(uint16(r.word(regAnswerCaps))) {
		d.bus.Violation("admin doorbell before the queues are set up")
		return
	}
	for ; uint16(r.commands) != produced; r.commands++ {
		offset, phase := uint64(r.commands%depth*adminEntrySize), lapPhase(r.commands, depth)
		c := command(d.memory(r.base(regAdminBase)+offset, adminEntrySize))
		if c.flags()&commandPhase != phase {
			d.bus.Violation("admin command %d has the wrong phase", r.commands)
			return
		}
		a := d.execute(c)
		entry := [adminEntrySize]byte{c[0], c[1], byte(a.status), phase}
		copy(entry[answerHeaderLen:], a.body)
		publish(d.memory(r.base(regAnswerBase)+offset, adminEntrySize), entry[:])
	}
	if r.word(regInterruptMask) == 0 {
		d.bus.Interrupt(int(r.word(regAnswerCaps) >> 24))
	}
}

var handlers = map[opcode]func(*Device, command) answer{
	opCreateQP:     (*Device).createQP,
	opModifyQP:     (*Device).modifyQP,
	opQueryQP:      (*Device).queryQP,
	opDestroyQP:    (*Device).destroyQP,
	opCreateAH:     (*Device).createAH,
	opDestroyAH:    (*Device).destroyAH,
	opRegisterMR:   (*Device).registerMR,
	opDeregisterMR: (*Device).deregisterMR,
	opCreateCQ:     (*Device).createCQ,
	opDestroyCQ:    (*Device).destroyCQ,
	opGetFeature:   (*Device).getFeature,
	opSetFeature:   (*Device).setFeature,
	opGetStats:     (*Device).getStats,
	opAllocPD:      func(d *Device, _ command) answer { return allocate(&d.pds, &protectionDomain{}, maxPDs) },
	opDeallocPD:    func(d *Device, c command) answer { return release(d, &d.pds, c, "PD") },
	opAllocUAR:     func(d *Device, _ command) answer { return allocate(&d.uars, &struct{}{}, maxUARs) },
	opDeallocUAR:   func(d *Device, c command) answer { return release(d, &d.uars, c, "UAR") },
	opCreateEQ:     (*Device).createEQ,
	opDestroyEQ:    func(d *Device, c command) answer { return release(d, &d.eqs, c, "EQ") },
}

func (d *Device) execute(c command) answer {
	if handler := handlers[opcode(c[2])]; handler != nil {
		return handler(d, c)
	}
	return answer{status: adminUnsupported}
}

// allocate answers with the number that object gets.
func allocate[T any](t *table[T], object *T, limit int) answer {
	number, ok := t.add(object, limit)
	if !ok {
		return answer{status: adminNoResources}
	}
	return succeed(uint16(number))
}

func release[T any](d *Device, t *table[T], c command, kind string) answer {
	if !t.remove(c.number()) {
		return d.refuse("there is no %s %d to destroy", kind, c.number())
	}
	return answer{}
}
