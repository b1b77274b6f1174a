package fabric

import "syscall"

// A fileID is the same for all handles of one file.
type fileID struct{ volume, high, low uint32 }

func identify(fd uintptr) (fileID, error) {
	var info syscall.ByHandleFileInformation
	err := syscall.GetFileInformationByHandle(syscall.Handle(fd), &info)
	return fileID{info.VolumeSerialNumber, info.FileIndexHigh, info.FileIndexLow}, err
}
