//go:build amd64 || arm64

package mmio

func flushWrites()

//go:noescape
func write32(reg *uint32, value uint32)

//go:noescape
func write64(reg *uint64, value uint64)

//go:noescape
func ringWord(record *uint32, count uint32, reg *uint64, value uint64)

//go:noescape
func ringBlock(record *uint32, count uint32, reg, src *Block)

//go:noescape
func ringCopy(record *uint32, count uint32, reg, src *Block, n int, ring []Block)

//go:noescape
func push(dst *Block, ring, src []Block, reg *uint32, value uint32)

//go:noescape
func pushBlock(dst, src *Block, reg *uint32, value uint32)

//go:noescape
func copyWords(dst, src *uint32, n int)
