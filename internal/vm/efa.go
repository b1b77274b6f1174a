package vm

import (
	"context"
	"errors"
)

// efaModule returns the path of an efa.ko for k.
func efaModule(context.Context, *Kernel) (string, error) {
	return "", errors.New("no EFA driver is available")
}
