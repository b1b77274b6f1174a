package vm

import (
	"fmt"
	"strings"

	"github.com/goverbs/goverbs/internal/nic/efa"
	"github.com/goverbs/goverbs/internal/nic/pci"
)

// newModels returns the PCI functions for a device kind and its options.
func newModels(device string) ([]pci.Model, error) {
	words := strings.Split(device, ",")
	switch kind, options := Device(words[0]), words[1:]; kind {
	case EFA:
		config, err := efa.ParseConfig(options)
		return []pci.Model{efa.New(config)}, err
	default:
		return nil, fmt.Errorf("no model of device %q", device)
	}
}
