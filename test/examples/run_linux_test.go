//go:build integration

package examples

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/internal/guest"
	"github.com/goverbs/goverbs/uverbs"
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

	address := guest.B.IPv4.String() + ":7020"
	guest.Start(t, program, "receive", address, "/dev/full").AwaitOutput("listening")
	sender := guest.Start(t, program, "send", address, "/dev/zero")
	assert.Equal(t, 1, sender.Exit())
	assert.Contains(t, sender.Output(), "disconnected")
}

func TestProber(t *testing.T) {
	program := guest.Binary(t, "prober")
	answerer := guest.Start(t, program, "-d", guest.B.Device).AwaitOutput("\n")
	endpoint := strings.TrimSpace(answerer.Output())
	sendLongDatagram(t, endpoint)
	answerer.AwaitOutput("inline")

	output := guest.Run(t, program, "-d", guest.A.Device, "-n", "40", "-w", guest.Patience.String(), endpoint)
	assert.Equal(t, 40, strings.Count(output, "answered in"), output)

	answerer.Kill()
	assert.Contains(t, guest.Run(t, program, "-d", guest.A.Device, "-n", "1", "-w", "50ms", endpoint), "lost")
}

// sendLongDatagram sends what no prober would, which must not end the answers to others.
func sendLongDatagram(t *testing.T, endpoint string) {
	t.Helper()
	var peer uverbs.Endpoint
	require.NoError(t, peer.UnmarshalText([]byte(endpoint)))
	dev, err := uverbs.Open(guest.A.Device)
	require.NoError(t, err)
	defer dev.Close()
	pd, errPD := dev.AllocPD()
	cq, errCQ := dev.CreateCQ(uverbs.CQConfig{})
	require.NoError(t, errors.Join(errPD, errCQ))
	qp, errQP := pd.CreateQP(uverbs.QPConfig{Type: uverbs.UD, SendCQ: cq})
	mr, errMR := pd.Alloc(peer.MTU, 0)
	ah, errAH := pd.CreateAH(peer.Path())
	require.NoError(t, errors.Join(errQP, errMR, errAH))
	require.NoError(t, qp.Activate())
	b := qp.Begin()
	b.To(peer.Dest(ah))
	b.Send(0, 0, mr.Local())
	require.NoError(t, b.Commit())
	_, err = cq.Next(t.Context())
	require.NoError(t, err)
}

func TestBlockCache(t *testing.T) {
	program, path := guest.Binary(t, "blockcache"), filepath.Join(t.TempDir(), "blocks")
	require.NoError(t, os.WriteFile(path, []byte(strings.Repeat("a", 4096)+"tail"), 0o600))
	guest.Start(t, program, "serve", "127.0.0.1:7700", path).AwaitTCP(7700)
	output := guest.Run(t, program, "fetch", "127.0.0.1:7700", "1", "0")
	assert.Contains(t, output, "tail"+string(make([]byte, 4092))+strings.Repeat("a", 4096))
	assert.NotContains(t, output, "using TCP")
}

func TestExporter(t *testing.T) {
	guest.Start(t, guest.Binary(t, "exporter"), "-listen", "127.0.0.1:9400").AwaitTCP(9400)
	response, err := http.Get("http://127.0.0.1:9400/debug/vars")
	require.NoError(t, err)
	defer response.Body.Close()
	var vars struct{ RDMA map[string]uint64 }
	require.NoError(t, json.NewDecoder(response.Body).Decode(&vars))
	assert.Contains(t, vars.RDMA, "rxe0/1/hw/sent_pkts")
}
