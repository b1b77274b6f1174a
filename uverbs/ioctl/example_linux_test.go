package ioctl_test

import (
	"encoding/binary"
	"fmt"
	"log"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/goverbs/goverbs/uverbs/ioctl"
)

// This makes a context on an rxe device, and asks for its number of interrupts.
// The ids are those of the kernel's rdma/ib_user_ioctl_cmds.h.
func Example() {
	const driverRxe, objectDevice, methodGetContext, attrVectors = 14, 0, 3, 0
	device, err := os.OpenFile("/dev/infiniband/uverbs0", os.O_RDWR, 0)
	if err != nil {
		log.Panic(err)
	}
	defer device.Close()

	vectors := make([]byte, 4)
	request, err := ioctl.Command{
		Driver: driverRxe, Object: objectDevice, Method: methodGetContext,
		Attrs: []ioctl.Attr{ioctl.Out(attrVectors, vectors)},
	}.Encode()
	if err != nil {
		log.Panic(err)
	}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, device.Fd(), ioctl.Number,
		uintptr(unsafe.Pointer(&request.Bytes()[0]))); errno != 0 {
		log.Panic(errno)
	}
	request.Decode()
	fmt.Println(binary.NativeEndian.Uint32(vectors))
}
