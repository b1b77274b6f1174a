package efa

import "github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/kit"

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
func (c command) number() uint32 { return uint32(le.Uint16(c[commandHeaderLen:])) }

// arguments decodes the body of c into a struct that spells out its layout.
func arguments[T any](c command) T { return kit.Decode[T](c[commandHeaderLen:]) }

// answer is the outcome of a command.
type answer struct {
	status adminStatus
	body   []byte
}

func succeed[T any](body T) answer { return answer{body: kit.Encode(body)} }

// refuse fails a command that no correct driver and provider would have sent.
func (d *Device) refuse(format string, args ...any) answer {
	d.bus.Violation(format, args...)
	return answer{status: adminBadParameter}
}

// runCommands executes the admin queue up to the driver's producer counter.
func (d *Device) runCommands(produced uint16) {
	r := d.registers
	depth := int(uint16(r[regAdminCaps]))
	if depth == 0 || depth != int(uint16(r[regAnswerCaps])) {
		d.bus.Violation("admin doorbell before the queues are set up")
		return
	}
	for ; uint16(d.commands) != produced; d.commands++ {
		offset, phase := uint64(d.commands%depth*adminEntrySize), kit.Phase(d.commands, depth)
		c := command(d.bus.Memory(r.Address(regAdminBase)+offset, adminEntrySize))
		if c.flags()&commandPhase != phase {
			d.bus.Violation("admin command %d has the wrong phase", d.commands)
			return
		}
		a := d.execute(c)
		entry := [adminEntrySize]byte{c[0], c[1], byte(a.status), phase}
		copy(entry[answerHeaderLen:], a.body)
		d.publish(r.Address(regAnswerBase)+offset, entry[:])
	}
	if r[regInterruptMask] == 0 {
		d.bus.Interrupt(int(r[regAnswerCaps] >> 24))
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
	opAllocPD:      (*Device).allocPD,
	opDeallocPD:    func(d *Device, c command) answer { return release(d, d.pds, c, "PD") },
	opAllocUAR:     func(d *Device, _ command) answer { return allocate(d.uars, struct{}{}) },
	opDeallocUAR:   func(d *Device, c command) answer { return release(d, d.uars, c, "UAR") },
	opCreateEQ:     (*Device).createEQ,
	opDestroyEQ:    func(d *Device, c command) answer { return release(d, d.eqs, c, "EQ") },
}

func (d *Device) execute(c command) answer {
	if handler := handlers[opcode(c[2])]; handler != nil {
		return handler(d, c)
	}
	return answer{status: adminUnsupported}
}

// allocate answers with the number that object gets.
func allocate[T any](t *kit.Table[T], object T) answer {
	number, ok := t.Add(object)
	if !ok {
		return answer{status: adminNoResources}
	}
	return succeed(uint16(number))
}

func release[T any](d *Device, t *kit.Table[T], c command, kind string) answer {
	if !t.Remove(c.number()) {
		return d.refuse("there is no %s %d to destroy", kind, c.number())
	}
	return answer{}
}
