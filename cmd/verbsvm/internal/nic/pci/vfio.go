package pci

import (
	"fmt"
	"io"
	"maps"
	"slices"
)

// The vfio-user protocol. Each message has a header of its id, command, total
// size, flags and errno.
const (
	vfioVersion     = 1
	vfioMap         = 2
	vfioUnmap       = 3
	vfioDeviceInfo  = 4
	vfioRegionInfo  = 5
	vfioIRQInfo     = 7
	vfioSetIRQs     = 8
	vfioRegionRead  = 9
	vfioRegionWrite = 10

	vfioFlagReply   = 1
	vfioFlagNoReply = 1 << 4
	vfioFlagError   = 1 << 5
	vfioInvalid     = 22 // EINVAL

	vfioDevicePCI    = 2
	vfioRegions      = 9
	vfioIRQs         = 5
	vfioConfigRegion = 7
	vfioMSIXIndex    = 2
	vfioReadWrite    = 3
	vfioIRQEventFD   = 1
	vfioAccessSize   = 16 // offset, region and count, before the data
	vfioMaxMessage   = 4096
	vfioCapabilities = `{"capabilities":{"max_msg_fds":16}}` + "\x00"
)

// vfioBodySize holds the least size of each known command's body.
var vfioBodySize = map[uint16]int{
	vfioVersion: 4, vfioMap: 32, vfioUnmap: 24, vfioDeviceInfo: 16, vfioRegionInfo: 32,
	vfioIRQInfo: 16, vfioSetIRQs: 20, vfioRegionRead: vfioAccessSize, vfioRegionWrite: vfioAccessSize,
}

// A vfioServer serves one function. QEMU keeps the MSI-X table and hands over
// an eventfd for each vector.
type vfioServer struct {
	*function
	eventfds map[int]int
}

// serveVFIO answers QEMU's vfio-user client until the link ends.
func (f *function) serveVFIO(s socket) error {
	v := vfioServer{f, map[int]int{}}
	f.bus.mu.Lock()
	f.bus.posted = true
	f.bus.interrupt = func(vector int) {
		if fd, ok := v.eventfds[vector]; ok {
			signal(fd)
		}
	}
	f.bus.mu.Unlock()
	defer v.dropEventFDs()
	message := make([]byte, vfioMaxMessage)
	for {
		if err := v.serveOne(s, message); err != nil {
			return err
		}
	}
}

func (v vfioServer) dropEventFDs() {
	v.bus.mu.Lock()
	defer v.bus.mu.Unlock()
	closeAll(slices.Collect(maps.Values(v.eventfds)))
	clear(v.eventfds)
}

func (v vfioServer) serveOne(s socket, message []byte) error {
	head := message[:headerSize]
	fds, err := s.receive(head)
	if err != nil {
		return err
	}
	defer func() { closeAll(fds) }()
	command, size := le.Uint16(head[2:]), le.Uint32(head[4:])
	if size < headerSize || size > vfioMaxMessage {
		return fmt.Errorf("vfio-user message %d has %d bytes", command, size)
	}
	body := message[headerSize:size]
	if _, err := io.ReadFull(s, body); err != nil {
		return err
	}
	reply, ok := v.command(command, body, &fds)
	if le.Uint32(head[8:])&vfioFlagNoReply != 0 {
		return nil
	}
	le.PutUint32(head[4:], uint32(headerSize+len(reply)))
	le.PutUint64(head[8:], vfioFlagReply)
	if !ok {
		le.PutUint64(head[8:], vfioInvalid<<32|vfioFlagError|vfioFlagReply)
	}
	_, err = s.Write(slices.Concat(head, reply))
	return err
}

// command executes one message. It takes from fds the descriptors it keeps.
func (v vfioServer) command(command uint16, b []byte, fds *[]int) (reply []byte, ok bool) {
	if least, known := vfioBodySize[command]; !known || len(b) < least {
		return nil, false
	}
	v.bus.mu.Lock()
	defer v.bus.mu.Unlock()
	switch command {
	case vfioVersion:
		return append(b[:4:4], vfioCapabilities...), true
	case vfioMap: // memory that comes without a descriptor is ROM
		return nil, len(*fds) == 0 ||
			v.bus.memory.add((*fds)[0], le.Uint64(b[16:]), le.Uint64(b[24:]), le.Uint64(b[8:])) == nil
	case vfioUnmap:
		v.bus.memory.remove(le.Uint64(b[8:]), le.Uint64(b[16:]))
	case vfioDeviceInfo:
		le.PutUint32(b[4:], vfioDevicePCI)
		le.PutUint32(b[8:], vfioRegions)
		le.PutUint32(b[12:], vfioIRQs)
	case vfioRegionInfo:
		if size := v.regionSize(le.Uint32(b[8:])); size > 0 {
			le.PutUint32(b[4:], vfioReadWrite)
			le.PutUint64(b[16:], size)
		}
	case vfioIRQInfo:
		if le.Uint32(b[8:]) == vfioMSIXIndex {
			le.PutUint32(b[4:], vfioIRQEventFD)
			le.PutUint32(b[12:], uint32(v.MSIX.Vectors))
		}
	case vfioSetIRQs:
		v.setEventFDs(int(le.Uint16(b[12:])), *fds)
		*fds = nil
		return nil, true
	case vfioRegionRead, vfioRegionWrite:
		return v.access(command == vfioRegionWrite, b)
	}
	return b, true
}

func (v vfioServer) regionSize(index uint32) uint64 {
	switch {
	case index == vfioConfigRegion:
		return configSize
	case index < uint32(len(v.BARs)):
		return uint64(v.BARs[index].Size)
	}
	return 0
}

func (v vfioServer) setEventFDs(first int, fds []int) {
	for i, fd := range fds {
		if old, ok := v.eventfds[first+i]; ok {
			closeAll([]int{old})
		}
		v.eventfds[first+i] = fd
	}
}

// access reads or writes a region, 8 bytes at a time.
func (v vfioServer) access(write bool, b []byte) (reply []byte, ok bool) {
	offset, index, count := le.Uint64(b), le.Uint32(b[8:]), uint64(le.Uint32(b[12:]))
	reply, data := b[:vfioAccessSize:vfioAccessSize], b[vfioAccessSize:]
	if size := v.regionSize(index); offset > size || count > min(size-offset, vfioMaxMessage) || write &&
		count != uint64(len(data)) {
		return nil, false
	}
	for done := uint64(0); done < count; done += 8 {
		at, size := offset+done, int(min(8, count-done))
		switch {
		case write && index == vfioConfigRegion:
			v.writeConfig(at, size, load(data, done, size))
		case write:
			v.writeBAR(int(index), at, size, load(data, done, size))
		case index == vfioConfigRegion:
			reply = le.AppendUint64(reply, v.readConfig(at, size))[:len(reply)+size]
		default:
			reply = le.AppendUint64(reply, v.readBAR(int(index), at, size))[:len(reply)+size]
		}
	}
	return reply, true
}
