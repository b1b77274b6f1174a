//go:build integration

package mlx5

import (
	"testing"

	"github.com/goverbs/goverbs/test/internal/interop"
)

func TestAgainstTheStockPingpongs(t *testing.T) {
	end := interop.End{Device: deviceName}
	if roce() {
		end.GID = "3" // IPv4, RoCE v2
	}
	interop.Pingpong(t, end, end)
}
