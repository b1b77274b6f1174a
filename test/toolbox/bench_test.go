//go:build integration

package toolbox_test

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/internal/guest"
)

// benchResult is a line of "bench -json".
type benchResult struct {
	Op                      string
	Size, QPs, Messages     int
	Seconds, BytesPerSecond float64
	Latency                 struct{ Samples, MinNs int }
}

// decodeLines returns the values in the lines of text that hold JSON objects.
func decodeLines[T any](t *testing.T, text string) (values []T) {
	t.Helper()
	for line := range strings.Lines(text) {
		if strings.HasPrefix(line, "{") {
			values = append(values, *new(T))
			require.NoError(t, json.Unmarshal([]byte(line), &values[len(values)-1]))
		}
	}
	return values
}

func TestBench(t *testing.T) {
	for _, tc := range []struct {
		op, flags string
		sizes     []int
		messages  int
	}{
		{"send", "-a -s 12 -I 4 -n 25 -t 4 -q 2", []int{2, 4, 8, 12}, 50},
		{"write", "-s 20000 -n 21 -l 4 -t 8 -m 1024", []int{20000}, 21},
		{"write", "-s 64 -I 64 -n 20", []int{64}, 20},
		{"read", "-n 10 -q 3", []int{65536}, 30},
		{"atomic", "-n 50 -q 4 -l 16", []int{8}, 200},
	} {
		t.Run(tc.op, func(t *testing.T) {
			before := guest.Sent(t, guest.A)
			server := goverbs(t, "bench -e -json "+tc.op)
			client := goverbs(t, "bench -e -json "+tc.op+" "+guest.B.IPv4.String()+" "+tc.flags)
			results := decodeLines[benchResult](t, client.Wait())
			assert.Equal(t, results, decodeLines[benchResult](t, server.Wait()))
			require.Len(t, results, len(tc.sizes))
			for i, r := range results {
				assert.Equal(t, tc.sizes[i], r.Size)
				assert.Equal(t, tc.messages, r.Messages)
				assert.InEpsilon(t, float64(r.Size*r.Messages)/r.Seconds, r.BytesPerSecond, 1e-9)
				assert.Positive(t, r.Latency.MinNs)
				assert.Equal(t, tc.messages/r.QPs, r.Latency.Samples)
			}
			assert.Greater(t, guest.Sent(t, guest.A)-before, uint64(tc.messages*len(tc.sizes)), "packets on the wire")
		})
	}
}

func TestBenchPollsForADuration(t *testing.T) {
	server := goverbs(t, "bench write")
	client := goverbs(t, "bench write -json -D 0.3 -n 1 -s 64 -t 4 127.0.0.1")
	results := decodeLines[benchResult](t, client.Wait())
	require.Len(t, results, 1)
	assert.GreaterOrEqual(t, results[0].Seconds, 0.3)
	assert.GreaterOrEqual(t, results[0].Messages, 4)
	assert.Regexp(t, `BYTES +MESSAGES .*\n +64 `, server.Wait())
}

func TestBenchTellsBothSidesOfAMismatch(t *testing.T) {
	server, client := goverbs(t, "bench read"), goverbs(t, "bench write 127.0.0.1")
	fails(t, server, 1, "the client measures write, and the server read")
	fails(t, client, 1, "the client measures write, and the server read")

	server, client = goverbs(t, "bench read -x 1"), goverbs(t, "bench read -x 2 127.0.0.1")
	fails(t, server, 1, "choose GID indexes of one IP version")
	fails(t, client, 1, "choose GID indexes of one IP version")
}

func TestBenchEndsWithItsPeer(t *testing.T) {
	start := func() (server, client *guest.Process) {
		before := guest.Sent(t, guest.A)
		server, client = goverbs(t, "bench -e send"), goverbs(t,
			"bench -e send -s 64 -t 4 -D 1000 "+guest.B.IPv4.String())
		guest.Await(t, "traffic", func() bool { return guest.Sent(t, guest.A) > before+200 })
		return server, client
	}
	server, client := start()
	client.Signal(os.Interrupt)
	assert.Equal(t, 130, client.Exit())
	fails(t, server, 1, "the peer")

	server, client = start()
	server.Signal(os.Interrupt)
	assert.Equal(t, 130, server.Exit())
	fails(t, client, 1, "goverbs bench: ")
}

func TestBenchTransfer(t *testing.T) {
	before, server := guest.Sent(t, guest.A), goverbs(t, "bench transfer -d rxe1")
	results := decodeLines[benchResult](t,
		goverbs(t, "bench transfer -json -d rxe0 -s 300000 -n 6 -t 4 127.0.0.1").Wait())
	require.Len(t, results, 1)
	assert.Equal(t, 6, results[0].Messages)
	assert.Greater(t, guest.Sent(t, guest.A), before+2*6*300000/4096)
	assert.Regexp(t, `BYTES +MESSAGES .*\n +300000 +6 `, server.Wait())
	fails(t, goverbs(t, "bench transfer -q 2"), 2, "its own QPs")
}

func TestLittleAddressSpaceIsNoCrash(t *testing.T) {
	// Each needs more than the limit leaves, and less than the guest has. pingpong takes three buffers.
	for _, command := range []string{"bench write -s 1073741824", "bench transfer -s 1073741824", "pingpong -s 402653184"} {
		limited := "ulimit -v 1700000; exec " + guest.Binary(t, "goverbs") + " " + command + " -timeout 3s"
		server, client := guest.Start(t, "sh", "-c", limited), guest.Start(t, "sh", "-c", limited+" 127.0.0.1")
		assert.Equal(t, []int{1, 1}, []int{server.Exit(), client.Exit()}, command)
		assert.Contains(t, server.Output()+client.Output(), "ulimit -v")
	}
}
