package connectx

import (
	"slices"

	"github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/engine"
	"github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/kit"
	"github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/pci"
)

// The command queue. A slot holds the first 16 bytes of input and of output;
// the rest lies in chains of mailboxes.
const (
	logCommandSlots    = 5
	logCommandSlotSize = 6

	slotInputSize, slotInputChain, slotInput    = 4, 8, 16
	slotOutput, slotOutputChain, slotOutputSize = 32, 48, 56
	slotStatus                                  = 60 // token, signature, reserved, status and owner
	slotInline                                  = 16

	mailboxSize, mailboxData, mailboxNext = 576, 512, 560

	maxCommandSize = 16 << 20
)

// A status is the firmware's answer to a command.
type status byte

const (
	statusOK          status = 0x00
	statusBadOpcode   status = 0x02
	statusBadParam    status = 0x03
	statusBadResource status = 0x05
	statusExhausted   status = 0x08
	statusBadState    status = 0x10
	statusCQTooFull   status = 0x40
)

// A handler executes a command.
type handler func(in, out record) status

// runCommands executes the slots that a doorbell names.
func (d *Device) runCommands(slots uint32) {
	// The driver polls for the command that creates the command EQ, and must
	// not hear of it a second time.
	announce := d.subscriber(eventCommand) != nil
	for i := range uint64(1 << logCommandSlots) {
		if slots>>i&1 != 0 {
			d.runCommand(d.bus.Memory(d.commandQueue+i<<logCommandSlotSize, 1<<logCommandSlotSize))
		}
	}
	if announce {
		var data eventData
		be.PutUint32(data[:], slots)
		d.raise(d.subscriber(eventCommand), eventCommand, data)
	}
}

func (d *Device) runCommand(slot []byte) {
	inSize, outSize := be.Uint32(slot[slotInputSize:]), be.Uint32(slot[slotOutputSize:])
	if max(inSize, outSize) > maxCommandSize {
		d.bus.Violation("command with %d bytes of input and %d of output", inSize, outSize)
		return
	}
	in, out := make(record, inSize), make(record, outSize)
	kit.Pieces{in}.Fill(d.mailboxes(slot[slotInput:], slot[slotInputChain:], len(in))...)
	d.execute(in, out)
	d.mailboxes(slot[slotOutput:], slot[slotOutputChain:], len(out)).Fill(out)
	pci.Publish(slot[slotStatus:], slices.Concat(slot[slotStatus:][:2], []byte{0, 0}), 0)
}

func (d *Device) mailboxes(inline, chain []byte, n int) kit.Pieces {
	all := kit.Pieces{inline[:slotInline]}
	for n -= slotInline; n > 0; n -= mailboxData {
		box := d.bus.Memory(be.Uint64(chain), mailboxSize)
		all, chain = append(all, box[:mailboxData]), box[mailboxNext:]
	}
	return all
}

func (d *Device) execute(in, out record) {
	if d.commands == nil {
		d.commands = d.commandSet()
	}
	d.stats.Commands++
	result := statusBadOpcode
	c, ok := d.commands[opcode(in.get(cmdOpcode))]
	if ok {
		result = c.run(in, out)
	}
	out.put(cmdStatus, uint32(result))
	d.trace("command %#x %s, modifier %#x, object %#x: status %#x",
		in.get(cmdOpcode), c.name, in.get(cmdModifier), in.get(cmdNumber)|out.get(cmdNumber), result)
}

type opcode uint16

type command struct {
	name string
	run  handler
}

// accept is the handler of commands that change nothing the model keeps.
func accept(_, _ record) status { return statusOK }

func (d *Device) commandSet() map[opcode]command {
	return map[opcode]command{
		0x100: {"QUERY_HCA_CAP", d.queryCapabilities},
		0x101: {"QUERY_ADAPTER", queryAdapter},
		0x102: {"INIT_HCA", accept},
		0x103: {"TEARDOWN_HCA", d.teardown},
		0x104: {"ENABLE_HCA", accept},
		0x105: {"DISABLE_HCA", accept},
		0x107: {"QUERY_PAGES", queryPages},
		0x108: {"MANAGE_PAGES", d.managePages},
		0x109: {"SET_HCA_CAP", accept},
		0x10a: {"QUERY_ISSI", queryISSI},
		0x10b: {"SET_ISSI", accept},
		0x200: {"CREATE_MKEY", d.createKey},
		0x202: {"DESTROY_MKEY", d.mkeys.release},
		0x205: {"ALLOC_MEMIC", d.memory.allocate},
		0x206: {"DEALLOC_MEMIC", d.memory.release},
		0x301: {"CREATE_EQ", d.createEQ},
		0x302: {"DESTROY_EQ", d.eqs.release},
		0x400: {"CREATE_CQ", d.createCQ},
		0x401: {"DESTROY_CQ", d.cqs.release},
		0x403: {"MODIFY_CQ", d.cqs.with(d.modifyCQ)},
		0x500: {"CREATE_QP", d.createQP},
		0x501: {"DESTROY_QP", d.qps.with(d.destroyQP)},
		0x502: {"RST2INIT_QP", d.qps.with(d.resetToInit)},
		0x503: {"INIT2RTR_QP", d.qps.with(transition(engine.Init, engine.RTR, receiverFields()...))},
		0x504: {"RTR2RTS_QP", d.qps.with(transition(engine.RTR, engine.RTS, senderFields()...))},
		0x505: {"RTS2RTS_QP", d.qps.with(transition(engine.RTS, engine.RTS))},
		0x506: {"SQERR2RTS_QP", d.qps.with(transition(engine.SendError, engine.RTS))},
		0x507: {"2ERR_QP", d.qps.with(toError)},
		0x50a: {"2RST_QP", d.qps.with(toReset)},
		0x50b: {"QUERY_QP", d.qps.with(queryQP)},
		0x50e: {"INIT2INIT_QP", d.qps.with(transition(engine.Init, engine.Init))},
		0x705: {"CREATE_XRC_SRQ", d.createXRCSRQ},
		0x706: {"DESTROY_XRC_SRQ", d.srqs.release},
		0x707: {"QUERY_XRC_SRQ", d.srqs.with(queryXRCSRQ)},
		0x708: {"ARM_XRC_SRQ", d.srqs.with(armXRCSRQ)},
		0x710: {"CREATE_DCT", d.createDCT},
		0x711: {"DESTROY_DCT", d.qps.with(d.destroyQP)},
		0x712: {"DRAIN_DCT", d.qps.with(d.drainDCT)},
		0x713: {"QUERY_DCT", d.qps.with(queryDCT)},
		0x750: {"QUERY_VPORT_STATE", queryVportState},
		0x751: {"MODIFY_VPORT_STATE", accept},
		0x754: {"QUERY_NIC_VPORT_CONTEXT", d.queryNICVport},
		0x755: {"MODIFY_NIC_VPORT_CONTEXT", d.modifyNICVport},
		0x761: {"SET_ROCE_ADDRESS", d.setRoCEAddress},
		0x762: {"QUERY_HCA_VPORT_CONTEXT", d.queryHCAVport},
		0x763: {"MODIFY_HCA_VPORT_CONTEXT", d.modifyHCAVport},
		0x764: {"QUERY_HCA_VPORT_GID", queryGID},
		0x765: {"QUERY_HCA_VPORT_PKEY", d.queryPKey},
		0x770: {"QUERY_VPORT_COUNTER", d.queryVportCounter},
		0x771: {"ALLOC_Q_COUNTER", d.counterSets.allocate},
		0x772: {"DEALLOC_Q_COUNTER", d.counterSets.release},
		0x773: {"QUERY_Q_COUNTER", d.queryQCounter},
		0x800: {"ALLOC_PD", d.pds.allocate},
		0x801: {"DEALLOC_PD", d.pds.release},
		0x802: {"ALLOC_UAR", d.uars.allocate},
		0x803: {"DEALLOC_UAR", d.uars.release},
		0x805: {"ACCESS_REG", d.accessRegister},
		0x806: {"ATTACH_TO_MCG", d.qps.with(d.attach)},
		0x807: {"DETACH_FROM_MCG", d.qps.with(d.detach)},
		0x80e: {"ALLOC_XRCD", d.xrcds.allocate},
		0x80f: {"DEALLOC_XRCD", d.xrcds.release},
		0x816: {"ALLOC_TRANSPORT_DOMAIN", d.domains.allocate},
		0x817: {"DEALLOC_TRANSPORT_DOMAIN", d.domains.release},
		0x829: {"SET_L2_TABLE_ENTRY", accept},
		0x82b: {"DELETE_L2_TABLE_ENTRY", accept},
		0x900: {"CREATE_TIR", d.createTIR},
		0x901: {"MODIFY_TIR", accept},
		0x902: {"DESTROY_TIR", d.tirs.release},
		0x904: {"CREATE_SQ", d.createSQ},
		0x905: {"MODIFY_SQ", d.qps.with(d.modifyRawQueue)},
		0x906: {"DESTROY_SQ", d.qps.with(d.destroyQP)},
		0x907: {"QUERY_SQ", d.qps.with(queryRawQueue)},
		0x908: {"CREATE_RQ", d.createRQ},
		0x909: {"MODIFY_RQ", d.qps.with(d.modifyRawQueue)},
		0x90a: {"DESTROY_RQ", d.qps.with(d.destroyQP)},
		0x90b: {"QUERY_RQ", d.qps.with(queryRawQueue)},
		0x90c: {"CREATE_RMP", d.createRMP},
		0x90d: {"MODIFY_RMP", d.srqs.with(armRMP)},
		0x90e: {"DESTROY_RMP", d.srqs.release},
		0x90f: {"QUERY_RMP", d.srqs.with(queryRMP)},
		0x912: {"CREATE_TIS", d.createTIS},
		0x913: {"MODIFY_TIS", accept},
		0x914: {"DESTROY_TIS", d.tises.release},
		0x916: {"CREATE_RQT", d.rqts.allocate},
		0x917: {"MODIFY_RQT", accept},
		0x918: {"DESTROY_RQT", d.rqts.release},
		0x92f: {"SET_FLOW_TABLE_ROOT", d.setRootTable},
		0x930: {"CREATE_FLOW_TABLE", d.createFlowTable},
		0x931: {"DESTROY_FLOW_TABLE", d.destroyFlowTable},
		0x933: {"CREATE_FLOW_GROUP", d.createFlowGroup},
		0x934: {"DESTROY_FLOW_GROUP", d.destroyFlowGroup},
		0x936: {"SET_FLOW_TABLE_ENTRY", d.withFlowTable(d.setFlowEntry)},
		0x938: {"DELETE_FLOW_TABLE_ENTRY", d.withFlowTable(deleteFlowEntry)},
		0x93c: {"MODIFY_FLOW_TABLE", d.withFlowTable(modifyFlowTable)},
	}
}

func queryISSI(_, out record) status {
	out.put(issiSupported, 1<<1)
	return statusOK
}

func queryAdapter(_, out record) status {
	const ouiMellanox = 0x0002c9
	adapter := out.from(cmdContext)
	adapter.put(adapterVendor, ouiMellanox)
	copy(adapter.from(adapterPSID), BoardID)
	return statusOK
}

// BoardID is the board_id by which a guest can tell the model from a card.
const BoardID = "GO_MODEL"

func queryPages(_, out record) status {
	out.put(pagesWanted, 4) // firmware always wants some
	return statusOK
}

func (d *Device) managePages(in, out record) status {
	const give, take = 1, 2
	n := uint64(in.get(pagesOffered))
	switch in.get(cmdModifier) {
	case give:
		offered := addresses(in.from(cmdContext))
		d.pages = append(d.pages, offered[:min(n, uint64(len(offered)))]...)
	case take:
		list := out.from(cmdContext)
		n = min(n, uint64(len(d.pages)), uint64(len(list)/8))
		out.put64(pagesReturned, n)
		for i, page := range d.pages[:n] {
			be.PutUint64(list[8*i:], page)
		}
		d.pages = d.pages[n:]
	}
	return statusOK
}

// teardown forgets what a driver that is leaving has left behind.
func (d *Device) teardown(_, _ record) status {
	for q := range d.qps.All() {
		d.destroyQP(q, nil, nil)
	}
	d.cqs.Clear()
	d.srqs.Clear()
	d.mkeys.Clear()
	clear(d.gids)
	d.portMTU = defaultFrameSize
	return statusOK
}
