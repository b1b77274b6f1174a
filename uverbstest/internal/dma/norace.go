//go:build !race

package dma

// Watched says whether the race detector is on.
const Watched = false

// Copy is the built-in copy.
func Copy(to, from []byte) int { return copy(to, from) }

// Observe matters only to the race detector.
func Observe([]byte) {}

func showRead([]byte)  {}
func showWrite([]byte) {}
func publish([]byte)   {}
