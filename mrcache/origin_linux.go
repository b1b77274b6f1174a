package mrcache

import "golang.org/x/sys/unix"

// takesMappingForGo tries isGoMemory on a mapping. In doubt it reports true.
func takesMappingForGo() bool {
	sample, err := unix.Mmap(-1, 0, 1, unix.PROT_READ, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return true
	}
	defer unix.Munmap(sample) //nolint:errcheck // It was just mapped.
	return isGoMemory(sample)
}
