package pretend

// #include <rdma/rdma_user_ioctl_cmds.h>
// enum { NODE_MAJOR = 231, NODE_MINOR = 192 };
import "C"

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

const deviceNumber = C.NODE_MAJOR<<8 | C.NODE_MINOR

//export pretendOpen
func pretendOpen() C.int {
	k := running.Load()
	if k == nil {
		return -C.int(unix.ENODEV)
	}
	_, fd, err := k.open()
	if err != nil {
		return -C.int(k.errno(err))
	}
	return C.int(fd)
}

//export pretendOpenCM
func pretendOpenCM() C.int {
	k := running.Load()
	if k == nil {
		return -C.int(unix.ENODEV)
	}
	fd, err := k.cm.open(0)
	if err != nil {
		return -C.int(k.errno(err))
	}
	return C.int(fd)
}

// pretendWriteCM returns a positive number if the descriptor is not the connection manager's.
//
//export pretendWriteCM
func pretendWriteCM(fd C.int, command unsafe.Pointer, size C.size_t) C.int {
	k := running.Load()
	if channelOf(int(fd)) == nil {
		return 1
	}
	return -C.int(k.errno(cmDevice{k}.Write(int(fd), unsafe.Slice((*byte)(command), size))))
}

//export pretendOwns
func pretendOwns(fd C.int) C.int {
	if contextOf(int(fd)) == nil && channelOf(int(fd)) == nil {
		return 0
	}
	return 1
}

//export pretendIoctl
func pretendIoctl(fd C.int, request unsafe.Pointer) C.int {
	return -C.int(contextOf(int(fd)).ioctl(request))
}

// contextOf goes by the inode, since a descriptor's number is soon reused.
func contextOf(fd int) *Context {
	var st unix.Stat_t
	k := running.Load()
	if k == nil || unix.Fstat(fd, &st) != nil {
		return nil
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, c := range k.contexts {
		if c.stat.Dev == st.Dev && c.stat.Ino == st.Ino {
			return c
		}
	}
	return nil
}
