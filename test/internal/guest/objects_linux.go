package guest

import (
	"encoding/binary"
	"fmt"
	"iter"
	"maps"
	"syscall"

	"golang.org/x/sys/unix"
)

// From rdma_netlink.h. The census shares no code with what it checks.
const (
	nldevResourceGet = 5<<10 | 9
	attrDeviceName   = 2
	attrSummary      = 15
	attrEntryName    = 17
	attrEntryCount   = 18
)

// KernelObjects counts the RDMA objects of all processes and of the kernel
// itself, as "rdma resource" does. The keys are such as "rxe0 qp".
func KernelObjects() (map[string]uint64, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_RDMA)
	if err != nil {
		return nil, fmt.Errorf("RDMA netlink: %w", err)
	}
	defer unix.Close(fd)
	request, err := binary.Append(nil, binary.NativeEndian,
		unix.NlMsghdr{Len: unix.SizeofNlMsghdr, Type: nldevResourceGet, Flags: unix.NLM_F_REQUEST | unix.NLM_F_DUMP})
	if err == nil {
		_, err = unix.Write(fd, request)
	}
	counts, buffer := map[string]uint64{}, make([]byte, 32<<10)
	for err == nil {
		var n int
		var messages []syscall.NetlinkMessage
		if n, err = unix.Read(fd, buffer); err == nil {
			messages, err = syscall.ParseNetlinkMessage(buffer[:n])
		}
		for _, m := range messages {
			switch m.Header.Type {
			case unix.NLMSG_DONE:
				return counts, nil
			case unix.NLMSG_ERROR:
				err = unix.Errno(-binary.NativeEndian.Uint32(m.Data))
			default:
				addSummary(counts, m.Data)
			}
		}
	}
	return nil, fmt.Errorf("count RDMA objects: %w", err)
}

func addSummary(counts map[string]uint64, message []byte) {
	device := maps.Collect(attributes(message))
	for _, data := range attributes(device[attrSummary]) {
		entry := maps.Collect(attributes(data))
		name := unix.ByteSliceToString(device[attrDeviceName]) + " " + unix.ByteSliceToString(entry[attrEntryName])
		counts[name] = binary.NativeEndian.Uint64(entry[attrEntryCount])
	}
}

func attributes(data []byte) iter.Seq2[uint16, []byte] {
	return func(yield func(uint16, []byte) bool) {
		for len(data) >= unix.SizeofNlAttr {
			size, kind := int(binary.NativeEndian.Uint16(data)), binary.NativeEndian.Uint16(data[2:])
			if size < unix.SizeofNlAttr || size > len(data) ||
				!yield(kind&^unix.NLA_F_NESTED, data[unix.SizeofNlAttr:size]) {
				return
			}
			data = data[min(len(data), (size+unix.NLA_ALIGNTO-1)&^(unix.NLA_ALIGNTO-1)):]
		}
	}
}
