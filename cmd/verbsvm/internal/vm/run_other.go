//go:build !linux

package vm

import (
	"context"
	"errors"
	"fmt"
)

// Run needs a Linux host.
func Run(context.Context, Config) (int, error) {
	return 0, fmt.Errorf("guests need a Linux host: %w", errors.ErrUnsupported)
}
