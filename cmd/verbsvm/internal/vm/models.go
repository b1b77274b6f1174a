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
	newModel, ok := modelMakers[Device(words[0])]
	if !ok {
		return nil, fmt.Errorf("no model of device %q", device)
	}
	model, err := newModel(words[1:])
	return []pci.Model{model}, err
}

var modelMakers = map[Device]func(options []string) (pci.Model, error){
	MLX5:     connectx.NewInfiniBand,
	MLX5RoCE: connectx.NewEthernet,
	EFA:      efa.NewModel,
}
