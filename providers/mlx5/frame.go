package mlx5

import (
	"fmt"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/queue"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/internal/wqe"
)

const (
	// linkHeaderSize is an Ethernet header with a VLAN tag. ConnectX-4 and
	// many virtual functions steer a frame by the copy of it in the WQE.
	linkHeaderSize = 18

	minTSOHeader = 14 // an Ethernet header
)

// postFrame adds a send or a segmented send of a raw packet QP.
func (q *sendQueue) postFrame(e queue.Entry, r *driver.Request) error {
	header, inline, mss := []byte(nil), r.Inline, uint16(0)
	least, opcode := q.linkHeader, wqe.Opcode(abi.Mlx5OpcodeSend)
	switch {
	case r.Op == driver.OpSendTSO:
		header, mss, least, opcode = r.Header, r.MSS, minTSOHeader, abi.Mlx5OpcodeLSO
	case len(inline) > 0:
		n := min(least, len(inline))
		header, inline = inline[:n], inline[n:]
	case least > 0:
		header = r.Header
		e.Len += uint32(len(header))
	}
	if len(header) < least || len(header) == 0 && r.Len == 0 {
		return fmt.Errorf("a frame starts with a header of at least %d bytes, and this one has %d: %w",
			max(least, minTSOHeader), len(header), driver.ErrInvalid)
	}
	q.finish(e, opcode, 0, q.putData(q.putEthernet(r.Flags, mss, header), r.Local, inline))
	return nil
}

func (q *sendQueue) putEthernet(flags driver.Flags, mss uint16, header []byte) uint32 {
	offset := q.Body()
	*wqe.At[[ethernetSize]byte](q.Ring, offset) = [ethernetSize]byte{}
	ethernet := wqe.At[abi.Mlx5WQEEthSeg](q.Ring, offset)
	ethernet.MSS, ethernet.InlineHdr.Sz = abi.ToBE16(mss), abi.ToBE16(uint16(len(header)))
	if flags&driver.Checksum != 0 {
		ethernet.CsFlags = abi.Mlx5EthWQEL3Csum | abi.Mlx5EthWQEL4Csum
	}
	q.Ring.Write(offset+frameHeaderOffset, header)
	return offset + roundUp(frameHeaderOffset+uint32(len(header)), segmentSize)
}

// checksumOK reports whether the device checked the IPv4 and the TCP or UDP
// checksum of a received frame, and found both right.
func checksumOK(e *abi.Mlx5CQE64) bool {
	const (
		both         = abi.Mlx5CQEL3Ok | abi.Mlx5CQEL4Ok
		networkShift = 2
		networkMask  = 3
		ipv4         = 2
	)
	return e.HdsIPExt&both == both && e.L4L3HdrType>>networkShift&networkMask == ipv4
}
