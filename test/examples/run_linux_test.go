//go:build integration

package examples

import (
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/internal/guest"
)

func TestKVStore(t *testing.T) {
	program, address := guest.Binary(t, "kvstore"), guest.B.IPv4.String()+":7001"
	guest.Start(t, program, "serve", address).AwaitOutput("listening")

	missing := guest.Start(t, program, "get", address, "colour")
	assert.Equal(t, 1, missing.Exit())
	assert.Contains(t, missing.Output(), "not found")
	for _, value := range []string{"red", "blue"} {
		guest.Run(t, program, "put", address, "colour", value)
		assert.Equal(t, value+"\n", guest.Run(t, program, "get", address, "colour"))
	}

	var racers []*guest.Process
	for range 3 {
		racers = append(racers, guest.Start(t, program, "count", address, "hits", "50"))
	}
	for _, racer := range racers {
		racer.Wait()
	}
	assert.Equal(t, "150\n", guest.Run(t, program, "get", address, "hits"), "an update was lost")
}

func TestFileCopy(t *testing.T) {
	program := guest.Binary(t, "filecopy")
	for i, size := range []int{0, 1000, 3<<20 + 17} {
		data := make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{}).Read(data)
		from, to := filepath.Join(t.TempDir(), "from"), filepath.Join(t.TempDir(), "to")
		require.NoError(t, os.WriteFile(from, data, 0o600))

		address, sum := fmt.Sprintf("%s:%d", guest.B.IPv4, 7010+i), fmt.Sprintf("sha256 %x", sha256.Sum256(data))
		receiver := guest.Start(t, program, "receive", address, to).AwaitOutput("listening")
		output := guest.Run(t, program, "send", address, from)
		assert.Contains(t, output, sum)
		assert.Equal(t, size > 0, strings.Contains(output, fmt.Sprintf("%d bytes sent", size)))
		assert.Contains(t, receiver.Wait(), sum)
		copied, err := os.ReadFile(to)
		require.NoError(t, err)
		assert.Equal(t, sha256.Sum256(data), sha256.Sum256(copied))
	}
}

func TestProber(t *testing.T) {
	program := guest.Binary(t, "prober")
	answerer := guest.Start(t, program, "-d", guest.B.Device).AwaitOutput("\n")
	endpoint := strings.TrimSpace(answerer.Output())

	output := guest.Run(t, program, "-d", guest.A.Device, "-n", "40", "-w", guest.Patience.String(), endpoint)
	assert.Equal(t, 40, strings.Count(output, "answered in"), output)

	answerer.Kill()
	assert.Contains(t, guest.Run(t, program, "-d", guest.A.Device, "-n", "1", "-w", "50ms", endpoint), "lost")
}
