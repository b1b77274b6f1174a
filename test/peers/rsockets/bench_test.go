//go:build integration

package rsockets

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/rdmanet"
	"github.com/goverbs/goverbs/test/internal/guest"
	"github.com/goverbs/goverbs/test/peers/internal/versus"
)

// Each contender is two processes on the two ends of the veth pair, with its
// default buffers of 128 KiB. Ours is this binary, playing testdata/peer.c.
const peerVariable = "RSOCKETS_PEER"

func TestMain(m *testing.M) {
	if os.Getenv(peerVariable) == "" {
		os.Exit(m.Run())
	}
	play := map[string]func(string) error{"sink": sink, "drive": drive}[os.Args[4]]
	if err := play(net.JoinHostPort(os.Args[2], os.Args[3])); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

const (
	piece = 1 << 16
	reply = 64
)

// request is that of peer.c.
type request struct{ Rounds, Size, Count uint64 }

// play runs the rounds of r, in which message is one way and answer the other.
func (r request) play(message, answer func([]byte) (int, error), data, answerData []byte) error {
	for range r.Rounds {
		for range r.Count {
			if _, err := message(data[:r.Size]); err != nil {
				return err
			}
		}
		if _, err := answer(answerData); err != nil {
			return err
		}
	}
	return nil
}

func readFull(r io.Reader) func([]byte) (int, error) {
	return func(b []byte) (int, error) { return io.ReadFull(r, b) }
}

func sink(address string) error {
	l, err := rdmanet.Listen("rdma", address)
	if err != nil {
		return err
	}
	fmt.Println("ready")
	c, err := l.Accept()
	in, out := make([]byte, piece), make([]byte, reply)
	for err == nil {
		var r request
		if err = binary.Read(c, binary.LittleEndian, &r); err == nil {
			_, err = c.Write(out)
		}
		if err == nil {
			err = r.play(readFull(c), c.Write, in, out)
		}
	}
	return err
}

// drive also prints how many allocations the rounds made.
func drive(address string) error {
	c, err := rdmanet.Dial("rdma", address)
	if err != nil {
		return err
	}
	stdin, in, out := bufio.NewReader(os.Stdin), make([]byte, reply), make([]byte, piece)
	read, write := readFull(c), c.Write
	for {
		var r request
		var before, after runtime.MemStats
		if _, err := fmt.Fscan(stdin, &r.Rounds, &r.Size, &r.Count); err != nil {
			return err
		}
		if err := binary.Write(c, binary.LittleEndian, r); err != nil {
			return err
		}
		if _, err := read(in); err != nil {
			return err
		}
		runtime.ReadMemStats(&before)
		if err := r.play(write, read, out, in); err != nil {
			return err
		}
		runtime.ReadMemStats(&after)
		fmt.Println("done", after.Mallocs-before.Mallocs)
	}
}

var lastPort = 7500

// contender starts a sink and a driver, and returns what runs a request on them.
func contender(b *testing.B, program string) func(request) (report string) {
	lastPort++
	command := func(role, task string) *exec.Cmd {
		cmd := exec.Command(program, role, guest.B.IPv4.String(), strconv.Itoa(lastPort), task)
		cmd.Env = append(os.Environ(), peerVariable+"=1")
		return cmd
	}
	guest.StartCommand(b, command("listen", "sink")).AwaitOutput("ready")
	cmd := command("connect", "drive")
	requests, err := cmd.StdinPipe()
	require.NoError(b, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(b, err)
	driver, reports := guest.StartCommand(b, cmd), bufio.NewScanner(stdout)
	return func(r request) string {
		fmt.Fprintln(requests, r.Rounds, r.Size, r.Count)
		if !reports.Scan() {
			b.Fatalf("%s ended: %s", program, driver.Output())
		}
		return reports.Text()
	}
}

// compare times samples of ops operations, which shape turns into a request. A
// sample lasts some tenths of a second, so that it shows a process at work and not
// Go's runtime waking up.
func compare(b *testing.B, ops int, shape func(n uint64) request) {
	ours, theirs := contender(b, "/proc/self/exe"), contender(b, guest.Binary(b, "rsockets-rpeer"))
	fewest := math.MaxInt
	versus.Match{
		Ops: ops, WarmUp: 2,
		Ours: versus.Side{Name: "go", Run: func(n int) {
			var allocations int
			_, err := fmt.Sscanf(ours(shape(uint64(n))), "done %d", &allocations)
			require.NoError(b, err)
			if n > 0 {
				fewest = min(fewest, allocations)
			}
		}},
		Baselines: []versus.Side{{Name: "c", Run: func(n int) { theirs(shape(uint64(n))) }}},
	}.Run(b)
	// The driver's count replaces that of this process. It is the least of all
	// samples, as the runtime now and then makes a thread or grows a cache.
	b.ReportMetric(math.Ceil(float64(fewest)/float64(ops)), "allocs/op")
	if fewest == 0 {
		b.ReportMetric(0, "B/op")
	}
}

// BenchmarkBulk sends 64 KiB an operation, with one reply at the end of a sample.
func BenchmarkBulk(b *testing.B) {
	compare(b, 256, func(n uint64) request { return request{Rounds: min(n, 1), Size: piece, Count: n} })
}

// BenchmarkRoundTrip sends 64 bytes and waits for 64.
func BenchmarkRoundTrip(b *testing.B) {
	compare(b, 500, func(n uint64) request { return request{Rounds: n, Size: reply, Count: 1} })
}
