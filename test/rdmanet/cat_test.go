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

func TestCatFailsOnBothSidesIfTheLastBytesCannotBeWritten(t *testing.T) {
	full := rig.Must(os.OpenFile("/dev/full", os.O_WRONLY, 0))(t)
	defer full.Close()
	none, last := func() io.Reader { return strings.NewReader("") }, func() io.Reader {
		return strings.NewReader("last")
	}

	receiver := cat(t, none(), full, "-l", ":7322").AwaitCM(7322)
	assert.Equal(t, 1, cat(t, last(), nil, far(7322)).Exit())
	assert.Equal(t, 1, receiver.Exit())
	assert.Contains(t, receiver.Output(), "no space left")

	sender := cat(t, last(), nil, "-l", ":7323").AwaitCM(7323)
	assert.Equal(t, 1, cat(t, none(), full, far(7323)).Exit())
	assert.Equal(t, 1, sender.Exit())
}

func TestCatWaitsUntilTheReceiverHasWrittenAll(t *testing.T) {
	// This fills a pipe, and what is left fits the stream's buffer.
	data := rig.Pattern(3, 80<<10)
	drain, output, err := os.Pipe()
	assert.NoError(t, err)
	defer drain.Close()
	defer output.Close()
	receiver := cat(t, strings.NewReader(""), output, "-l", ":7324").AwaitCM(7324)
	sender := cat(t, bytes.NewReader(data), nil, far(7324))
	rig.Must(drain.Read(make([]byte, 1)))(t)
	receiver.Kill()
	assert.Equal(t, 1, sender.Exit())
}
