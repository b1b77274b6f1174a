package connectx

import "github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/kit"

// Inspect implements [pci.Inspectable].
func (d *Device) Inspect() []byte {
	s := d.stats
	s.QPs, s.CQs, s.SRQs = uint32(d.qps.Len()), uint32(d.cqs.Len()), uint32(d.srqs.Len())
	s.RNRNaks, s.Timeouts = d.engine.RNRNaks, d.engine.Timeouts
	return kit.Encode(s)
}

func (d *Device) queryQCounter(_, out record) status {
	out.set(fields{
		counterWrites: uint64(d.engine.Writes), counterReads: uint64(d.engine.Reads),
		counterAtomics: uint64(d.engine.Atomics), counterOutOfBuffer: uint64(d.engine.OutOfBuffer),
	})
	return statusOK
}

func (d *Device) queryVportCounter(_, out record) status {
	out.set(fields{
		counterReceivedPackets: d.engine.Received.Packets, counterReceivedBytes: d.engine.Received.Bytes,
		counterSentPackets: d.engine.Sent.Packets, counterSentBytes: d.engine.Sent.Bytes,
	})
	return statusOK
}
