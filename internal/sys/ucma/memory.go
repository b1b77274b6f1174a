package ucma

import (
	"unsafe"

	"github.com/goverbs/goverbs/internal/sys/abi"
)

// scratch holds the command in flight and what it points to. It lives on the
// heap, since commands carry addresses as integers and stacks move.
type scratch struct {
	header  abi.CMCmdHdr
	request [maxBody]byte
	reply   [maxBody]byte
}

const maxBody = 512

func (s *scratch) replyAddress() uint64 { return uint64(uintptr(unsafe.Pointer(&s.reply))) }

// encode returns the bytes to write for a command.
func (s *scratch) encode(cmd abi.CMCmd, request []byte, replySize int) []byte {
	s.header = abi.CMCmdHdr{Cmd: uint32(cmd), In: uint16(len(request)), Out: uint16(replySize)}
	copy(s.request[:], request)
	return bytesOf(s)[:int(unsafe.Sizeof(s.header))+len(request)]
}

// bytesOf returns the memory of an ABI struct.
func bytesOf[T any](v *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(v)), unsafe.Sizeof(*v))
}
