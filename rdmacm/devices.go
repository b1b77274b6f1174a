package rdmacm

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/goverbs/goverbs/internal/sys/ucma"
	"github.com/goverbs/goverbs/uverbs"
)

// deviceList remembers the machine's devices, since listing them takes about
// as long as the rest of a handshake.
type deviceList struct {
	fetch func() ([]uverbs.DeviceInfo, error)

	mu      sync.Mutex
	known   []uverbs.DeviceInfo
	expires time.Time
}

var devices = deviceList{fetch: uverbs.Devices}

// listLifetime bounds how long a renamed device keeps its old name.
const listLifetime = time.Second

// find returns the devices and the index of one that matches, or -1. It looks
// afresh before it says that none does.
func (l *deviceList) find(matches func(uverbs.DeviceInfo) bool) ([]uverbs.DeviceInfo, int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if i := slices.IndexFunc(l.known, matches); i >= 0 && time.Now().Before(l.expires) {
		return l.known, i, nil
	}
	var err error
	l.known, err = l.fetch()
	l.expires = time.Now().Add(listLifetime)
	return l.known, slices.IndexFunc(l.known, matches), err
}

// check fails if no device can ever serve, where a listener would wait in
// silence. Having none is no error, since one may come.
func (l *deviceList) check() error {
	all, i, err := l.find(func(d uverbs.DeviceInfo) bool { return d.Provider != "efa" })
	if len(all) > 0 && i < 0 {
		return fmt.Errorf("%w: EFA has no connection manager; exchange Endpoints and use SRD", uverbs.ErrNotSupported)
	}
	return err
}

// name goes by the index, which is unique. Where the list lacks that, the GUID serves.
func (l *deviceList) name(raw ucma.Route) (string, error) {
	all, i, err := l.find(func(d uverbs.DeviceInfo) bool {
		return d.Index == int(raw.DeviceIndex) || d.Index < 0 && uint64(d.GUID) == raw.GUID
	})
	switch {
	case err != nil:
		return "", err
	case i < 0:
		return "", fmt.Errorf("%w: the route leads through device %v, which this process cannot see", uverbs.ErrNoDevice, uverbs.GUID(raw.GUID))
	}
	return all[i].Name, nil
}
