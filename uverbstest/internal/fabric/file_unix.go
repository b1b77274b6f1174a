//go:build unix

package fabric

import "syscall"

// A fileID is the same for all descriptors of one file.
type fileID struct{ device, inode uint64 }

func identify(fd uintptr) (fileID, error) {
	var stat syscall.Stat_t
	err := syscall.Fstat(int(fd), &stat)
	return fileID{uint64(stat.Dev), stat.Ino}, err //nolint:unconvert // Dev is narrower on macOS.
}
