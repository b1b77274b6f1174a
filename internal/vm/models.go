package vm

import (
	"fmt"

	"github.com/goverbs/goverbs/internal/nic/pci"
)

// newModels returns the PCI functions for a device kind and its options.
func newModels(device string) ([]pci.Model, error) {
	return nil, fmt.Errorf("no model of device %q", device)
}
