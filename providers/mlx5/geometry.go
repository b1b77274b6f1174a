package mlx5

import (
	"fmt"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/queue"
	"github.com/goverbs/goverbs/internal/sys/abi"
)

const (
	// maxRing bounds a ring's blocks or entries, so that 16-bit counters
	// tell a full one from an empty one.
	maxRing = 1 << 15

	maxWQESize = abi.Mlx5SendWQEMaxWqebbs * blockSize

	// bindSize is the size of the WQE that binds a window, which no other
	// header exceeds.
	bindSize = segmentSize + umrControlSize + keyContextSize + blockSize

	ethernetSize = 2 * segmentSize // with the link header
)

// limits are the device's bounds on work queues.
type limits struct {
	sendWQE, recvWQE     int // bytes
	sendRing             int // blocks
	recvRing, sharedRing int // entries
}

func (d *device) limits() limits {
	c := &d.context
	return limits{
		sendWQE:    min(int(c.MaxSQDescSz), maxWQESize),
		recvWQE:    int(c.MaxRQDescSz),
		sendRing:   int(min(c.MaxSendWQEBB, maxRing)),
		recvRing:   int(min(c.MaxRecvWR, maxRing)),
		sharedRing: int(min(c.MaxSRQRecvWR, 2*maxRing)),
	}
}

// overhead returns the room that a ring keeps for each request besides its data.
// It covers the longest header of the transport, and is what libmlx5 keeps, so
// a QP pins as much memory here as there.
func overhead(t driver.QPType) int {
	switch t {
	case driver.UD:
		return int(segmentSize + addressVectorSize)
	case driver.RawPacket:
		return segmentSize + ethernetSize
	case driver.XRCSend:
		return int(bindSize + segmentSize)
	case driver.DCInitiator:
		return int(bindSize + addressVectorSize)
	default:
		return int(bindSize)
	}
}

// maxInline returns the inline size that every transport takes.
func (l limits) maxInline() int {
	return max(l.sendWQE-overhead(driver.DCInitiator)-int(inlineHeaderSize), 0)
}

// A geometry is the shape of a QP's rings.
type geometry struct {
	sendBlocks            int
	recvEntries, recvSize int
}

func (g geometry) sendBytes() int { return g.sendBlocks * blockSize }
func (g geometry) recvBytes() int { return g.recvEntries * g.recvSize }

func (l limits) geometry(s *driver.QPSpec) (g geometry, err error) {
	c := s.Cap
	if c.MaxSendWR > 0 {
		if g.sendBlocks, err = l.sendBlocks(s); err != nil {
			return g, err
		}
	}
	if c.MaxRecvWR == 0 {
		return g, nil
	}
	g.recvSize = queue.PowerOfTwo(max(int(c.MaxRecvSGE), 1) * segmentSize)
	g.recvEntries = max(queue.PowerOfTwo(int(c.MaxRecvWR)), blockSize/g.recvSize)
	switch {
	case g.recvSize > l.recvWQE:
		return g, tooLarge("buffers of a receive", int(c.MaxRecvSGE), l.recvWQE/segmentSize)
	case g.recvEntries > l.recvRing:
		return g, tooLarge("receive depth", int(c.MaxRecvWR), l.recvRing)
	}
	return g, nil
}

// sendBlocks sizes a ring that holds a full queue of the largest requests. The
// count of requests is then the only bound that posting has to check.
func (l limits) sendBlocks(s *driver.QPSpec) (int, error) {
	c := s.Cap
	data := roundUp(s.MaxTSOHeader, segmentSize) + int(c.MaxSendSGE)*segmentSize
	if c.MaxInlineData > 0 {
		data = max(data, int(roundUp(inlineHeaderSize+c.MaxInlineData, segmentSize)))
	}
	size := overhead(s.Type) + data
	if size > l.sendWQE {
		return 0, tooLarge("bytes of a send request with these buffers, inline data and header", size, l.sendWQE)
	}
	blocks := roundUp(size, blockSize) / blockSize
	if most := l.sendRing / blocks; int(c.MaxSendWR) > most {
		return 0, tooLarge("send depth with these buffers and inline data", int(c.MaxSendWR), most)
	}
	return queue.PowerOfTwo(int(c.MaxSendWR) * blocks), nil
}

func tooLarge(what string, asked, limit int) error {
	return fmt.Errorf("%s: %d is above the device's limit of %d: %w", what, asked, limit, driver.ErrInvalid)
}
