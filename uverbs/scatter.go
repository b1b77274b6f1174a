package uverbs

import (
	"sync"

	"github.com/goverbs/goverbs/internal/driver"
)

// registrations finds a device's registrations by their lkeys, for messages that arrive inside their completions.
type registrations struct {
	mu    sync.RWMutex
	byKey map[uint32]*registration
}

func (t *registrations) add(r *registration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byKey == nil {
		t.byKey = map[uint32]*registration{}
	}
	t.byKey[r.lkey] = r
}

// remove comes after the device has freed the key, which another registration may have by now.
func (t *registrations) remove(r *registration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byKey[r.lkey] == r {
		delete(t.byKey, r.lkey)
	}
}

// scatter is [driver.CQSpec.Scatter]. It checks what the device would have, so a closed MR is never written to.
func (t *registrations) scatter(to driver.SGE, data []byte) bool {
	t.mu.RLock()
	r := t.byKey[to.Key]
	t.mu.RUnlock()
	if r == nil || r.access&AccessLocalWrite == 0 || to.Addr-r.addr > uint64(r.size) {
		return false
	}
	r.unmapping.RLock()
	defer r.unmapping.RUnlock()
	return copy(Local{r, int(to.Addr - r.addr), len(data)}.Bytes(), data) == len(data)
}
