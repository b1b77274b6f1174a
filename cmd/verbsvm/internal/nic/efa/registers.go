package efa

// Register offsets in BAR 0.
const (
	regVersion           = 0x00
	regControllerVersion = 0x04
	regCaps              = 0x08
	regAdminBase         = 0x10 // and the high half after it, as for every base
	regAdminCaps         = 0x18
	regAnswerBase        = 0x20
	regAnswerCaps        = 0x28
	regAdminDoorbell     = 0x2c
	regInterruptMask     = 0x4c
	regControl           = 0x54
	regStatus            = 0x58
	regReadRequest       = 0x5c
	regReadResponseBase  = 0x60
	regEQDoorbell        = 0x68
	regEnd               = 0x6c
)

const (
	controlReset    = 1 << 0
	statusReady     = 1 << 0
	statusResetting = 1 << 3

	resetTimeout = 31 // in tenths of a second
	addressBits  = 48
)

// registers holds what the driver wrote, and the position in the admin queues.
type registers struct {
	words    [regEnd / 4]uint32
	commands int
}

func (r *registers) word(offset int) uint32 { return r.words[offset/4] }

func (r *registers) base(offset int) uint64 {
	return uint64(r.word(offset)) | uint64(r.word(offset+4))<<32
}

func (d *Device) writeRegister(offset uint64, value uint32) {
	if offset >= regEnd {
		d.bus.Violation("no register at %#x", offset)
		return
	}
	if offset == regControl && value&controlReset != 0 {
		d.registers, d.resources = registers{}, resources{}
	}
	d.registers.words[offset/4] = value
	switch offset {
	case regReadRequest:
		d.answerRead(uint16(value), uint16(value>>16))
	case regAdminDoorbell:
		d.runCommands(uint16(value))
	case regEQDoorbell:
		d.eqDoorbell(value)
	}
}

// answerRead delivers a register's value by DMA.
func (d *Device) answerRead(id, offset uint16) {
	var value uint32
	switch offset {
	case regVersion, regControllerVersion:
		value = 1
	case regCaps:
		value = addressBits<<8 | resetTimeout<<1
	case regStatus:
		value = statusReady
		if d.registers.word(regControl)&controlReset != 0 {
			value |= statusResetting
		}
	default:
		d.bus.Violation("register %#x cannot be read", offset)
	}
	response := le.AppendUint32(le.AppendUint16(le.AppendUint16(nil, id), offset), value)
	publish(d.memory(d.registers.base(regReadResponseBase), len(response)), response)
}
