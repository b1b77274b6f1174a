//go:build integration

package examples

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/internal/guest"
)

// TestDCTarget also runs on the software ConnectX, where it must succeed.
func TestDCTarget(t *testing.T) {
	object, path := strings.Repeat("an object\n", 5000), filepath.Join(t.TempDir(), "object")
	require.NoError(t, os.WriteFile(path, []byte(object), 0o600))
	client := guest.Start(t, guest.Binary(t, "dctarget"), path)
	if guest.Kind() == guest.RXE {
		require.Equal(t, 1, client.Exit())
		require.Contains(t, client.Output(), "rxe0 (provider rxe) does not support the feature DC")
		return
	}
	require.Equal(t, object, client.Wait())
}
