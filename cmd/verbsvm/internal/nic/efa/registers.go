package efa

import "github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/kit"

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

func (d *Device) writeRegister(offset uint64, value uint32) {
	if offset >= regEnd {
		d.bus.Violation("no register at %#x", offset)
		return
	}
	if offset == regControl && value&controlReset != 0 {
		d.registers, d.resources = kit.Registers{}, newResources()
	}
	d.registers[offset] = value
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
		if d.registers[regControl]&controlReset != 0 {
			value |= statusResetting
		}
	default:
		d.bus.Violation("register %#x cannot be read", offset)
	}
	response := le.AppendUint32(le.AppendUint16(le.AppendUint16(nil, id), offset), value)
	d.publish(d.registers.Address(regReadResponseBase), response)
}
