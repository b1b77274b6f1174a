package vm

import (
	"fmt"
	"strings"

	"github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/connectx"
	"github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/efa"
	"github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/pci"
)

// newModels returns the PCI functions for a device kind and its options.
func newModels(device string) ([]pci.Model, error) {
	words := strings.Split(device, ",")
	switch kind, options := Device(words[0]), words[1:]; kind {
	case MLX5, MLX5RoCE:
		config, err := connectx.ParseOptions(options)
		config.Ethernet = kind == MLX5RoCE
		return []pci.Model{connectx.New(config)}, err
	case EFA:
		config, err := efa.ParseConfig(options)
		return []pci.Model{efa.New(config)}, err
	default:
		return nil, fmt.Errorf("no model of device %q", device)
	}
}
