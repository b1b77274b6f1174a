package connectx

import "encoding/binary"

// Inspect implements [pci.Inspectable].
func (d *Device) Inspect() []byte {
	s := d.stats
	s.QPs, s.CQs, s.SRQs = uint32(len(d.qps.live)), uint32(len(d.cqs.live)), uint32(len(d.srqs.live))
	b, _ := binary.Append(nil, le, s) // The statistics have a fixed size.
	return b
}

// traffic holds the counters that the driver shows in sysfs.
type traffic struct {
	sent, received         flowCount
	writes, reads, atomics uint32
	outOfBuffer            uint32
}

type flowCount struct{ packets, bytes uint64 }

func (c *flowCount) add(packets uint32, bytes uint64) {
	c.packets += uint64(packets)
	c.bytes += bytes
}

func (d *Device) queryQCounter(_, out record) status {
	out.set(fields{
		counterWrites: uint64(d.traffic.writes), counterReads: uint64(d.traffic.reads),
		counterAtomics: uint64(d.traffic.atomics), counterOutOfBuffer: uint64(d.traffic.outOfBuffer),
	})
	return statusOK
}

func (d *Device) queryVportCounter(_, out record) status {
	out.set(fields{
		counterReceivedPackets: d.traffic.received.packets, counterReceivedBytes: d.traffic.received.bytes,
		counterSentPackets: d.traffic.sent.packets, counterSentBytes: d.traffic.sent.bytes,
	})
	return statusOK
}
