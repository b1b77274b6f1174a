package mlx5

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"os"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/internal/sys/kernel"
	"github.com/goverbs/goverbs/mmio"
	"github.com/goverbs/goverbs/uverbs/ioctl"
)

const (
	wordSize    = 4 // the only size in which the device's memory can be accessed
	wordsAtOnce = 64
)

// mapOffset returns the offset at which mlx5_ib maps page index of a kind.
func mapOffset(command uint8, index uint16) uint64 {
	const highIndexShift = 2 * abi.Mlx5MmapCmdShift // the command lies between the index's bytes
	page := uint64(index>>8)<<highIndexShift | uint64(command)<<abi.Mlx5MmapCmdShift | uint64(index&math.MaxUint8)
	return page * uint64(os.Getpagesize())
}

// A deviceMemory is a piece of the adapter's own memory.
type deviceMemory struct {
	kernel.DM
	mapping []byte
	start   int
}

func (d *device) AllocMemory(size int) (driver.Memory, error) {
	var start uint64
	var index uint16
	made, err := d.Kernel.AllocDM(uint64(size), 0, kernel.Payload{Attrs: []ioctl.Attr{
		ioctl.Const(abi.Mlx5AttrAllocDMReqType, abi.Mlx5DMTypeMemic),
		ioctl.Out(abi.Mlx5AttrAllocDMRespStartOffset, kernel.Bytes(&start)),
		ioctl.Out(abi.Mlx5AttrAllocDMRespPageIndex, kernel.Bytes(&index)),
	}})
	if err != nil {
		return nil, err
	}
	m := &deviceMemory{DM: made, start: int(start)}
	length := roundUp(m.start+size, os.Getpagesize())
	if m.mapping, err = d.Kernel.Mmap(mapOffset(abi.Mlx5MmapDeviceMem, index), length,
		kernel.Readable|kernel.Writable); err != nil {
		return nil, errors.Join(fmt.Errorf("map device memory: %w", err), made.Destroy())
	}
	return m, nil
}

// wordsFrom returns the words from the one that holds a byte, and the byte's place in it.
func (m *deviceMemory) wordsFrom(offset int) (words []uint32, skip int) {
	offset += m.start
	return wordsOf(m.mapping)[offset/wordSize:], offset % wordSize
}

func (m *deviceMemory) Read(p []byte, offset int) {
	var bytes [wordSize]byte
	for done := 0; done < len(p); {
		words, skip := m.wordsFrom(offset + done)
		binary.NativeEndian.PutUint32(bytes[:], mmio.Read32(&words[0]))
		done += copy(p[done:], bytes[skip:])
	}
}

// Write reads a word that it changes only in part, and writes it back. The memory
// is write-combining, so each piece is stored and flushed in one call. Or the
// goroutine could change CPU in between, and a doorbell overtake the data that
// its request sends.
func (m *deviceMemory) Write(p []byte, offset int) {
	var piece [wordsAtOnce]uint32
	for len(p) > 0 {
		words, skip := m.wordsFrom(offset)
		n := min(len(p), wordsAtOnce*wordSize-skip)
		last := (skip + n - 1) / wordSize
		if skip > 0 {
			piece[0] = mmio.Read32(&words[0])
		}
		if (skip+n)%wordSize > 0 {
			piece[last] = mmio.Read32(&words[last])
		}
		copy(kernel.Bytes(&piece)[skip:], p)
		mmio.Copy(words, piece[:last+1])
		p, offset = p[n:], offset+n
	}
}

func (m *deviceMemory) Release() { kernel.Unmap(m.mapping) }
