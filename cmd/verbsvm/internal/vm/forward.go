package vm

import (
	"context"
	"fmt"
	"net"
	"strings"
)

// The two addresses of a forwarded connection. QEMU listens on the first, and connects to the
// second, where guest/forward.sh takes over.
const (
	forwardHost  = "127.0.0.1"
	forwardGuest = "10.0.2.15"
)

// forwardArgs gives QEMU the NIC that carries forwarded connections, if there are any.
func (c *Config) forwardArgs() []string {
	if len(c.Forward) == 0 {
		return nil
	}
	// With restrict=on, QEMU drops whatever the guest sends outside a forwarded connection.
	netdev := []string{"user", "id=forward", "restrict=on"}
	for _, port := range c.Forward {
		netdev = append(netdev, fmt.Sprintf("hostfwd=tcp:%s:%d-%s:%[2]d", forwardHost, port, forwardGuest))
	}
	return []string{"-netdev", strings.Join(netdev, ","), "-device", "virtio-net-pci,netdev=forward,romfile="}
}

// checkForward says why a port of the host cannot be had. QEMU would only say that it failed.
func (c *Config) checkForward(ctx context.Context) error {
	for _, port := range c.Forward {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", fmt.Sprintf("%s:%d", forwardHost, port))
		if err != nil {
			return fmt.Errorf("forward port %d: %w; choose another", port, err)
		}
		_ = listener.Close() // It has accepted nothing.
	}
	return nil
}
