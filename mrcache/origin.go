package mrcache

import (
	"runtime"
	"sync"
)

// isGoMemory reports whether buf, which is not empty, lies in the Go heap or in
// a global variable. AddCleanup is the one public call that tells: it panics,
// before doing anything, for memory that the runtime does not manage. Go does
// not document that, so the answer counts only if tellsGoMemory agrees.
func isGoMemory(buf []byte) (ours bool) {
	defer func() { ours = recover() == nil }()
	runtime.AddCleanup(&buf[0], func(struct{}) {}, struct{}{}).Stop()
	return true
}

// tellsGoMemory reports whether isGoMemory works in this process. If it took a
// mapping for Go's, the cache would serve old pages after an munmap.
var tellsGoMemory = sync.OnceValue(func() bool {
	return isGoMemory(make([]byte, 1)) && !takesMappingForGo()
})
