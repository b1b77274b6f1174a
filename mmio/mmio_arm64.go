package mmio

func toDevice()
func fromDevice()

//go:noescape
func read32(p *uint32) uint32

//go:noescape
func read64(p *uint64) uint64

//go:noescape
func publish(record *uint32, value uint32)
