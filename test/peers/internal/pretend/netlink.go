package pretend

// #include <stdint.h>
// #include <rdma/rdma_netlink.h>
import "C"

import (
	"bytes"
	"encoding/binary"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The kernel's node types.
const (
	nodeCA   = 1
	nodeRNIC = 4
)

// attributes are the body of a netlink message.
type attributes []byte

func (a attributes) with(kind uint16, value []byte) attributes {
	header := unix.NlAttr{Len: uint16(unix.SizeofNlAttr + len(value)), Type: kind}
	a = append(append(a, bytesOf(&header)...), value...)
	return append(a, make([]byte, -len(a)&(unix.NLA_ALIGNTO-1))...)
}

func u32(n uint32) []byte     { return binary.NativeEndian.AppendUint32(nil, n) }
func u64(n uint64) []byte     { return binary.NativeEndian.AppendUint64(nil, n) }
func cString(s string) []byte { return append([]byte(s), 0) }

// describe answers a request of RDMA_NL_NLDEV. It returns nil for one that it does not know.
func (k *Kernel) describe(command uint16, request []byte) attributes {
	d := k.device
	switch {
	case command == C.RDMA_NLDEV_CMD_GET:
		nodeType := byte(nodeCA)
		if d.IWARP {
			nodeType = nodeRNIC
		}
		return attributes{}.
			with(C.RDMA_NLDEV_ATTR_DEV_INDEX, u32(k.index)).
			with(C.RDMA_NLDEV_ATTR_DEV_NAME, cString(d.Name)).
			with(C.RDMA_NLDEV_ATTR_DEV_NODE_TYPE, []byte{nodeType}).
			with(C.RDMA_NLDEV_ATTR_NODE_GUID, u64(nodeGUID)).
			with(C.RDMA_NLDEV_ATTR_PORT_INDEX, u32(1))
	case command == C.RDMA_NLDEV_CMD_GET_CHARDEV && bytes.Contains(request, cString("uverbs")):
		return attributes{}.
			with(C.RDMA_NLDEV_ATTR_CHARDEV, u64(deviceNumber)).
			with(C.RDMA_NLDEV_ATTR_CHARDEV_NAME, cString("uverbs0")).
			with(C.RDMA_NLDEV_ATTR_CHARDEV_ABI, u64(uint64(d.abi()))).
			with(C.RDMA_NLDEV_ATTR_UVERBS_DRIVER_ID, u32(d.DriverID))
	default:
		return nil
	}
}

// pretendNetlink writes the one message that answers a request, and returns its length.
//
//export pretendNetlink
func pretendNetlink(request unsafe.Pointer, size C.int, reply unsafe.Pointer, room C.int) C.int {
	const commandMask = 1<<10 - 1
	in := unsafe.Slice((*byte)(request), size)
	header := Decode[unix.NlMsghdr](in)
	var body []byte
	if k := running.Load(); k != nil {
		body = k.describe(header.Type&commandMask, in[unix.SizeofNlMsghdr:])
	}
	if body == nil {
		body = bytesOf(&unix.NlMsgerr{Error: -int32(unix.EOPNOTSUPP), Msg: header})
		header.Type = unix.NLMSG_ERROR
	}
	header.Len, header.Flags = uint32(unix.SizeofNlMsghdr+len(body)), 0
	return C.int(copy(unsafe.Slice((*byte)(reply), room), append(bytesOf(&header), body...)))
}
