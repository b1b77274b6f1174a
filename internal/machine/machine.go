// Package machine is the [driver.Host] of the machine that the program runs on.
package machine

import (
	"cmp"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/providers"
	"github.com/goverbs/goverbs/internal/sys/kernel"
)

type host struct{ kernel.Topology }

// Or returns the host that ref carries, or else this machine.
func Or(ref driver.HostRef) driver.Host {
	if h := ref.Host(); h != nil {
		return h
	}
	return host{"/sys"}
}

func (host) Nodes() ([]driver.Node, error) {
	nodes, err := kernel.Current().Nodes()
	for i, n := range nodes {
		row := providers.ByID(n.Driver)
		nodes[i].Provider, nodes[i].NoCM, nodes[i].IWARP = row.Name, row.NoCM, row.IWARP
		nodes[i].Err = cmp.Or(n.Err, providers.Check(n))
	}
	return nodes, err
}

func (host) Open(n driver.Node) (driver.Device, error) {
	return driver.Open(providers.ByID(n.Driver).Provider, n)
}

func (host) GIDs(n driver.Node) ([]driver.GIDEntry, error)    { return kernel.SysfsGIDs(n) }
func (host) Counters(n driver.Node) ([]driver.Reading, error) { return kernel.Counters(n) }
func (host) Quotas(n driver.Node) []driver.Quota              { return kernel.Quotas(n) }

func (host) Map(size int) ([]byte, error)     { return kernel.MapAnonymous(size) }
func (host) MapHuge(size int) ([]byte, error) { return kernel.MapHuge(size) }
func (host) Unmap(mapping []byte)             { kernel.Unmap(mapping) }
func (host) HugePageSize() int                { return kernel.HugePageSize() }
func (host) MemoryBytes() uint64              { return kernel.MemoryBytes() }

func (host) Memlock() driver.Memlock {
	limit, limited := kernel.MemlockLimit()
	return driver.Memlock{Limit: limit, Limited: limited, Pinned: kernel.PinnedBytes(),
		Exempt: kernel.MayExceedMemlock()}
}
