package connectx

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"

	"github.com/goverbs/goverbs/internal/nic/pci"
)

// Stats is what the model has seen since the machine started. It leaves out
// the kernel's own queues, except where it says otherwise.
type Stats struct {
	// Doorbells counts send doorbells, plain or BlueFlame.
	Doorbells uint32
	// BlueFlames counts the doorbells that carried a whole WQE.
	BlueFlames uint32
	// StaleDoorbells counts doorbells for queues since reset or destroyed. They
	// are no violation, because removing the device destroys queues in use.
	StaleDoorbells uint32
	// SendWQEs counts the send WQEs executed or flushed.
	SendWQEs uint32
	// InlineWQEs counts those of them that held inline data.
	InlineWQEs uint32
	// Dropped counts datagrams, UC messages and frames that nothing received.
	Dropped uint32
	// RNRNaks counts the times that a reliable message found no receive posted.
	RNRNaks uint32
	// Timeouts counts the times that a reliable message got no answer.
	Timeouts uint32
	// UDPSourcePort is that of the last RoCE v2 message.
	UDPSourcePort uint32
	// FlowLabel, TrafficClass and HopLimit are those of the last message that
	// had a global route.
	FlowLabel, TrafficClass, HopLimit uint32
	// ModerationCount and ModerationMicroseconds are the last that any CQ was
	// modified to, even one of the kernel's.
	ModerationCount, ModerationMicroseconds uint32
	// CQEvents counts completion events, the kernel's too.
	CQEvents uint32
	// StaleArms counts requests for an event that were ignored because their
	// sequence number had produced one already, the kernel's too.
	StaleArms uint32
	// QPs, CQs and SRQs count the live objects, the kernel's too.
	QPs, CQs, SRQs uint32
}

// Inspect implements [pci.Inspectable].
func (d *Device) Inspect() []byte {
	s := d.stats
	s.QPs, s.CQs, s.SRQs = uint32(len(d.qps.live)), uint32(len(d.cqs.live)), uint32(len(d.srqs.live))
	b, _ := binary.Append(nil, le, s) // Stats has a fixed size
	return b
}

// ReadStats asks the model behind a device such as "mlx5_0". It is for tests
// that run in the guest, as root.
func ReadStats(device string) (Stats, error) {
	var s Stats
	config, err := os.ReadFile(filepath.Join("/sys/class/infiniband", device, "device/config"))
	if err == nil {
		_, err = binary.Decode(config[min(pci.InspectOffset, len(config)):], le, &s)
	}
	if err != nil {
		return s, fmt.Errorf("read the model's statistics for %s: %w", device, err)
	}
	return s, nil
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
