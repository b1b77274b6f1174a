package machine

import (
	"context"
	"errors"
	"slices"
	"sync"
	"syscall"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/kernel"
	"github.com/goverbs/goverbs/internal/sys/ucma"
)

func (h host) NewCMID(ctx context.Context, spec driver.CMSpec) (driver.CMID, error) {
	return ucma.New(ctx, spec, h.name)
}

// lastNames has the name that each index of a device was last seen with. It serves a process that has run out of
// descriptors, and so cannot ask.
var lastNames sync.Map

// name asks every time, since a device can be renamed.
func (h host) name(n driver.Node) (string, error) {
	name, err := kernel.DeviceName(n.Index)
	if err != nil {
		name, err = h.listedName(n)
	}
	if err == nil {
		lastNames.Store(n.Index, name)
	} else if last, ok := lastNames.Load(n.Index); ok && !errors.Is(err, syscall.ENODEV) {
		return last.(string), nil
	}
	return name, err
}

func (host) listedName(n driver.Node) (string, error) {
	nodes, err := kernel.Current().Nodes()
	if err != nil {
		return "", err
	}
	if i := slices.IndexFunc(nodes, n.Same); i >= 0 {
		return nodes[i].Name, nil
	}
	return "", syscall.ENODEV
}
