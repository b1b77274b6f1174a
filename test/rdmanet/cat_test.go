//go:build integration && linux

package rdmanet

import (
	"bytes"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/goverbs/goverbs/test/internal/guest"
	"github.com/goverbs/goverbs/test/internal/rig"
)

func cat(t *testing.T, in io.Reader, out io.Writer, args ...string) *guest.Process {
	cmd := exec.Command(guest.Binary(t, "goverbs"), append([]string{"cat"}, args...)...)
	cmd.Stdin, cmd.Stdout = in, out
	return guest.StartCommand(t, cmd)
}

func TestCatCopiesBothWays(t *testing.T) {
	short, long := rig.Pattern(1, 10), rig.Pattern(2, 3<<20)
	for _, inputs := range [][2][]byte{{short, long}, {long, nil}} {
		var atServer, atClient bytes.Buffer
		server := cat(t, bytes.NewReader(inputs[0]), &atServer, "-l", ":7320").AwaitCM(7320)
		cat(t, bytes.NewReader(inputs[1]), &atClient, far(7320)).Wait()
		server.Wait()
		rig.Same(t, inputs[0], atClient.Bytes())
		rig.Same(t, inputs[1], atServer.Bytes())
	}
}

func TestCatCutShortFailsOnBothSides(t *testing.T) {
	// The client's input stays open.
	input, feed, err := os.Pipe()
	assert.NoError(t, err)
	defer input.Close()
	defer feed.Close()
	server := cat(t, strings.NewReader(""), nil, "-l", far(7321)).AwaitCM(7321)
	client := cat(t, input, nil, far(7321))
	rig.Must(feed.WriteString("first part"))(t)
	server.AwaitOutput("first part")

	client.Signal(os.Interrupt)
	assert.Equal(t, 130, client.Exit())
	assert.Equal(t, 1, server.Exit())
	assert.Contains(t, server.Output(), "connection reset")
}
