package uverbs

import (
	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/machine"
)

// A Host is a machine with RDMA devices. The zero Host is the one that the
// program runs on, which [Devices], [Open] and [RouteTo] use. Package uverbstest
// makes others, so code that takes a Host can be tested without a device.
// Hosts are comparable.
type Host driver.HostRef

func (h Host) system() driver.Host { return machine.Or(driver.HostRef(h)) }
