package connectx

import (
	"maps"
	"slices"
)

const (
	tableTypeReceive = 0
	missToTable      = 1
	toTable, toTIR   = 1, 2 // types of destination
	maxSteeringHops  = 64
)

// A flowTable sends a frame where its first matching entry says.
type flowTable struct {
	entries map[uint32]flowEntry
	miss    uint32 // the table to try next, or zero
}

type flowEntry struct {
	mask, value  record
	tag          uint32
	destinations record // empty if the entry drops
}

func (d *Device) createFlowTable(in, out record) status {
	t := &flowTable{entries: map[uint32]flowEntry{}}
	modifyFlowTable(t, in)
	return d.flows.create(t, out)
}

func modifyFlowTable(t *flowTable, in record) status {
	if t.miss = 0; in.get(flowMissAction) == missToTable {
		t.miss = in.get(flowMissTable)
	}
	return statusOK
}

func (d *Device) destroyFlowTable(in, _ record) status { return d.flows.remove(in.get(flowTableID)) }

func (d *Device) setRootTable(in, _ record) status {
	const disconnect = 1
	if in.get(flowTableType) == tableTypeReceive {
		if d.rootTable = in.get(flowTableID); in.get(cmdModifier) == disconnect {
			d.rootTable = 0
		}
	}
	return statusOK
}

func (d *Device) createFlowGroup(in, out record) status {
	return d.groups.create(in.from(flowGroupMask).clone(matchSize), out)
}

func (d *Device) destroyFlowGroup(in, _ record) status { return d.groups.remove(in.get(flowGroupID)) }

func (d *Device) withFlowTable(f func(*flowTable, record) status) handler {
	return func(in, _ record) status {
		t := d.flows.Get(in.get(flowTableID))
		if t == nil {
			return statusBadResource
		}
		return f(t, in)
	}
}

func (d *Device) setFlowEntry(t *flowTable, in record) status {
	mask := d.groups.Get(in.get(flowEntryGroup))
	list, size := in.from(flowDestinationList), int(in.get(flowDestinations))*destinationSize
	if mask == nil || size > len(list) {
		return statusBadParam
	}
	e := flowEntry{mask: mask, value: in.from(flowEntryValue).clone(matchSize), tag: in.get(flowTag)}
	if in.is(flowForward) {
		e.destinations = list[:size]
	}
	t.entries[in.get(flowIndex)] = e
	return statusOK
}

func deleteFlowEntry(t *flowTable, in record) status {
	delete(t.entries, in.get(flowIndex))
	return statusOK
}

// steer delivers a frame and reports whether any queue took it.
func (d *Device) steer(p packet) bool {
	hops := maxSteeringHops
	return d.steerFrom(d.rootTable, p, p.matchKey(), &hops)
}

func (d *Device) steerFrom(id uint32, p packet, key record, hops *int) (delivered bool) {
	t := d.flows.Get(id)
	if *hops--; t == nil || *hops < 0 {
		return false
	}
	e, ok := t.match(key)
	if !ok {
		return d.steerFrom(t.miss, p, key, hops)
	}
	for to := range slices.Chunk(e.destinations, destinationSize) {
		switch id := to.get(destinationID); to.get(destinationType) {
		case toTable:
			delivered = d.steerFrom(id, p, key, hops) || delivered
		case toTIR:
			delivered = d.receiveFrame(d.tirs.Get(id), p, e.tag) || delivered
		}
	}
	return delivered
}

func (t *flowTable) match(key record) (flowEntry, bool) {
	for _, index := range slices.Sorted(maps.Keys(t.entries)) {
		if e := t.entries[index]; e.matches(key) {
			return e, true
		}
	}
	return flowEntry{}, false
}

func (e flowEntry) matches(key record) bool {
	for i, mask := range e.mask {
		if (key[i]^e.value[i])&mask != 0 {
			return false
		}
	}
	return true
}

// matchKey lays the packet's outer headers out as flow entries do.
func (p packet) matchKey() record {
	frame, key := record(p.frame), make(record, matchSize)
	key.set(fields{
		matchDestMAC: frame.get64(field{0, 48}), matchSourceMAC: frame.get64(field{48, 48}),
		matchEtherType: uint64(p.etherType), matchHasVLAN: bit(p.tagged), matchVLAN: uint64(p.vlan),
		matchIPVersion: uint64(p.version), matchProtocol: uint64(p.protocol), matchClass: uint64(p.class),
		matchHopLimit: uint64(p.hopLimit), matchFragment: bit(p.fragment),
	})
	size := len(p.addresses) / 2 // an IPv4 address takes the end of its field
	copy(key.from(matchSourceIP)[16-size:], p.addresses[:size])
	copy(key.from(matchDestIP)[16-size:], p.addresses[size:])
	if p.carries(protocolTCP) {
		key.put(matchTCPPorts, be.Uint32(p.transport))
		key.put(matchTCPFlags, uint32(be.Uint16(p.transport[tcpDataOffset:])))
	} else if p.carries(protocolUDP) {
		key.put(matchUDPPorts, be.Uint32(p.transport))
	}
	return key
}
