package uverbs

import (
	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/kernel"
	"github.com/goverbs/goverbs/providers/efa"
	"github.com/goverbs/goverbs/providers/mlx5"
	"github.com/goverbs/goverbs/providers/rxe"
	"github.com/goverbs/goverbs/uverbs/ioctl"
)

// providerFor returns the provider of a kernel driver and its name, which is
// empty if there is none.
func providerFor(id ioctl.DriverID) (driver.Provider, string) {
	switch id {
	case kernel.DriverRxe:
		return rxe.Provider(), "rxe"
	case kernel.DriverMlx5:
		return mlx5.Provider(), "mlx5"
	case kernel.DriverEFA:
		return efa.Provider(), "efa"
	default:
		return driver.Provider{}, ""
	}
}
