package connectx

import "net/netip"

// The first port's addresses. The second port's GUID and LID are one higher.
const (
	portGUID  = 0x0200_00ff_fe00_0001
	portMAC   = 0x0200_0000_0001
	portLID   = 1
	linkLocal = 0xfe80 << 48
)

// A P_Key is the number of a partition, and a bit for full membership.
const (
	defaultPKey = 0xffff
	fullMember  = 0x8000
	maxPKeys    = 128
)

// A port is numbered from 1. Commands name port 0 on a card that has only one.
type port uint32

func portIn(r record, f field) port { return port(max(r.get(f), 1)) }

func (p port) guid() uint64 { return portGUID + uint64(p) - 1 }
func (p port) lid() uint32  { return portLID + uint32(p) - 1 }

func (d *Device) isUp(p port) bool { return uint32(p) != d.options.DownPort }

func (d *Device) pkey(index uint32) uint16 {
	table := d.options.PKeys
	if len(table) == 0 {
		table = []uint16{defaultPKey}
	}
	if int(index) >= len(table) {
		return 0
	}
	return table[index]
}

// samePartition reports whether two P_Keys may talk, which two limited members may not.
func samePartition(a, b uint16) bool {
	return a&^fullMember != 0 && a&^fullMember == b&^fullMember && (a|b)&fullMember != 0
}

const (
	ibMTU            = 4096
	defaultFrameSize = 1522 // with the Ethernet header, a VLAN tag and the FCS
	maxFrameSize     = 10000
)

func (p port) gid() netip.Addr {
	var b [16]byte
	be.PutUint64(b[:], linkLocal)
	be.PutUint64(b[8:], p.guid())
	return netip.AddrFrom16(b)
}

func (r record) gid() netip.Addr { return netip.AddrFrom16([16]byte(r.clone(16))) }

func (d *Device) queryHCAVport(in, out record) status {
	const down, active, polling, linkUp, communicationManager = 1, 4, 2, 5, 1 << 16
	p, ctx := portIn(in, cmdPort), out.from(cmdContext)
	ctx.set(fields{
		hcaVportState: down, hcaPortState: down, hcaPhysicalState: polling,
		hcaCapabilities: uint64(d.portCapabilities), hcaChangeable: communicationManager,
		vportPortGUID: p.guid(), vportNodeGUID: portGUID, vportSystemGUID: portGUID,
	})
	if d.isUp(p) {
		ctx.set(fields{
			hcaVportState: active, hcaPortState: active, hcaPhysicalState: linkUp,
			hcaLID: uint64(p.lid()), hcaSMLID: portLID,
		})
	}
	return statusOK
}

func (d *Device) modifyHCAVport(in, _ record) status {
	ctx := in.from(cmdContext)
	d.portCapabilities = d.portCapabilities&^ctx.get(hcaChangeable) | ctx.get(hcaCapabilities)&ctx.get(hcaChangeable)
	return statusOK
}

func queryGID(in, out record) status {
	gid := portIn(in, cmdPort).gid().AsSlice()
	if in.is(tableIndex) { // an entry without a GUID still shows the subnet prefix
		gid = gid[:8]
	}
	out.put(gidCount, 1)
	copy(out.from(cmdContext), gid)
	return statusOK
}

func (d *Device) queryPKey(in, out record) status {
	out.from(cmdContext).put(pkeyValue, uint32(d.pkey(in.get(tableIndex))))
	return statusOK
}

func queryVportState(_, out record) status {
	out.put(vportState, 1)
	return statusOK
}

func (d *Device) queryNICVport(_, out record) status {
	out.from(cmdContext).set(fields{
		vportNodeGUID: portGUID, vportSystemGUID: portGUID, vportMAC: portMAC, vportMTU: uint64(d.portMTU),
	})
	return statusOK
}

func (d *Device) modifyNICVport(in, _ record) status {
	if in.is(vportModifyMTU) {
		d.portMTU = in.from(vportNewContext).get(vportMTU)
	}
	return statusOK
}

// Registers that ACCESS_REG reaches.
const (
	registerMTU         = 0x5003
	registerSpeed       = 0x5004
	registerAdminStatus = 0x5006
	registerCounters    = 0x5008
	registerLanes       = 0x500f
	registerDescription = 0x6001
	registerEndianness  = 0x7004
)

func (d *Device) accessRegister(in, out record) status {
	const width4X, speedEDR, speed100G = 1 << 2, 1 << 5, 1 << 20
	data := out.from(cmdContext)
	switch in.get(registerID) {
	case registerMTU:
		if d.options.Ethernet {
			data.set(fields{pmtuMax: maxFrameSize, pmtuAdmin: uint64(d.portMTU), pmtuOperating: uint64(d.portMTU)})
		} else {
			data.set(fields{pmtuMax: ibMTU, pmtuAdmin: ibMTU, pmtuOperating: ibMTU})
		}
	case registerSpeed:
		data.set(fields{ptysIBWidth: width4X, ptysIBSpeed: speedEDR, ptysEthernetSpeed: speed100G})
	case registerLanes:
		data.put(pvlcLanes, 1)
	case registerAdminStatus, registerCounters, registerDescription, registerEndianness:
	default:
		return statusBadParam
	}
	return statusOK
}

// Versions of RoCE.
const roceV1, roceV2 = 0, 2

// A gid is an entry of an Ethernet port's GID table.
type gid struct {
	addr netip.Addr
	mac  uint64
	v2   bool
}

func (d *Device) setRoCEAddress(in, _ record) status {
	entry, index := in.from(cmdContext), in.get(roceIndex)
	switch addr := entry.gid(); {
	case index >= maxGIDs:
		return statusBadParam
	case addr.IsUnspecified():
		delete(d.gids, index)
	default:
		d.gids[index] = gid{addr, entry.get64(roceMAC), entry.get(roceVersion) == roceV2}
	}
	return statusOK
}
