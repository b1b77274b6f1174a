package mlx5

// #include <infiniband/verbs.h>
import "C"

import "github.com/goverbs/goverbs/test/peers/internal/pretend"

// InfiniBandCard describes a card with multicast and device memory, for the tests of other packages.
func InfiniBandCard() pretend.Device {
	d := model{link: pretend.InfiniBand, cqeVersion: 1, registerSize: 512}.device()
	d.Limits.MulticastGroups, d.Limits.DeviceMemory = 1<<10, 1<<16
	return d
}

// EthernetCard describes one that steers flows, and needs a raw packet's header in its WQE.
// It has no multicast, which on Ethernet would join a group on a real interface.
func EthernetCard() pretend.Device {
	d := model{link: pretend.Ethernet, cqeVersion: 1, registerSize: 512, inlineHeaders: true}.device()
	d.Limits.Flags |= C.IBV_DEVICE_MANAGED_FLOW_STEERING
	return d
}
