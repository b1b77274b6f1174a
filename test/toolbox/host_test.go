//go:build integration

package toolbox_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/goverbs/goverbs/test/internal/guest"
	"github.com/goverbs/goverbs/uverbs"
)

func TestDevices(t *testing.T) {
	assert.Regexp(t, `(?m)^rxe1 +rxe +1 +active +Ethernet .* 4096 +0 +1 +192\.0\.2\.2 +RoCE v2 +veth1 +- +-$`,
		goverbs(t, "devices").Wait())

	var list []struct {
		Name, GUID string
		Features   []string
		Ports      []struct{ GIDs []struct{ Address string } }
	}
	require.NoError(t, json.Unmarshal([]byte(goverbs(t, "devices -json").Wait()), &list))
	require.Len(t, list, 2)
	guid, err := os.ReadFile("/sys/class/infiniband/" + list[0].Name + "/node_guid")
	require.NoError(t, err)
	assert.Equal(t, string(guid), list[0].GUID+"\n")
	assert.Contains(t, list[0].Features, "Atomics")
	assert.Equal(t, guest.A.IPv6.String(), list[0].Ports[0].GIDs[guest.GIDIPv6].Address)
}

func TestDoctorPassesAHealthyHost(t *testing.T) {
	var findings []finding
	require.NoError(t, json.Unmarshal([]byte(goverbs(t, "doctor -json").Wait()), &findings))
	var looped []string
	for _, f := range findings {
		assert.Equal(t, "ok", f.Verdict, "%+v", f)
		if f.Check == "loopback" {
			looped = append(looped, f.Subject)
		}
	}
	assert.Equal(t, []string{"rxe0/1", "rxe1/1"}, looped)
}

func TestLinkAndDoctorOnANewDevice(t *testing.T) {
	guest.Run(t, "ip", "link", "add", "spare0", "mtu", "700", "type", "veth", "peer", "name", "spare1")
	t.Cleanup(func() { guest.Run(t, "ip", "link", "delete", "spare0") })
	goverbs(t, "link add fresh spare0").Wait()
	fails(t, goverbs(t, "link add other spare0"), 1, "spare0 already has an rxe device")
	fails(t, goverbs(t, "link add fresh spare1"), 1, "a device of that name exists")
	fails(t, goverbs(t, "link add other nowhere"), 1, "no network interface nowhere")

	fails(t, goverbs(t, "doctor -d fresh"), 1, "ip link set NETDEV up")
	guest.Run(t, "sh", "-c", "ip address add 198.51.100.1/24 dev spare0 && ip link set spare1 up && ip link set "+
		"spare0 up")
	var report string
	guest.Await(t, "the port to come up", func() bool {
		p := goverbs(t, "doctor -d fresh")
		status := p.Exit()
		report = p.Output()
		return status == 0 && strings.Contains(report, "198.51.100.1")
	})
	assert.Regexp(t, `warn +fresh/1 +MTU +512 `, report)

	dev, err := uverbs.Open("fresh")
	require.NoError(t, err)
	fails(t, goverbs(t, "link delete fresh"), 1, "it is open in process")
	forced := goverbs(t, "link delete -force fresh").AwaitOutput(fmt.Sprint("waiting for process ", os.Getpid()))
	guest.Await(t, "the device file to go", func() bool {
		_, err := os.Stat(dev.Info().Path)
		return err != nil
	})
	require.NoError(t, dev.Close())
	forced.Wait()
	goverbs(t, "link add fresh spare0").Wait()
	goverbs(t, "link delete fresh").Wait()
	assert.NoDirExists(t, "/sys/class/infiniband/fresh/.")
	fails(t, goverbs(t, "link delete fresh"), 1, "no such device")
}

func TestCounters(t *testing.T) {
	type reading struct{ Counters []counter }
	sentIn := func(r reading) (counter, bool) {
		i := slices.IndexFunc(r.Counters, func(c counter) bool { return c.Name == "sent_pkts" })
		if i < 0 {
			return counter{}, false
		}
		return r.Counters[i], true
	}
	once := func() uint64 {
		c, ok := sentIn(decodeLines[reading](t, goverbs(t, "counters -json -d rxe1").Wait())[0])
		require.True(t, ok)
		return c.Value
	}
	before := once()
	watcher := goverbs(t, "counters -json -d rxe1 -interval 300ms").AwaitOutput("\n")
	goverbs(t, "doctor -d rxe1").Wait()
	assert.GreaterOrEqual(t, once(), before+2, "a send and its acknowledgement")
	watcher.AwaitOutput("sent_pkts").Signal(os.Interrupt)
	assert.Equal(t, 130, watcher.Exit())
	for _, r := range decodeLines[reading](t, watcher.Output()) {
		if c, ok := sentIn(r); ok {
			assert.Positive(t, *c.PerSecond)
		}
	}
	assert.Regexp(t, `PER SECOND\n(.*\n)*rxe0 +1 +hw +sent_pkts +\d+ +\d`,
		goverbs(t, "counters -all -n 1 -interval 10ms").Wait())
}

// A jail is a root directory with nothing in it but goverbs: no /proc, /sys or /etc.
type jail string

func newJail(t *testing.T) jail {
	t.Helper()
	root := t.TempDir()
	require.NoError(t, os.Chmod(root, 0o755))
	program := filepath.Join(root, "goverbs")
	require.NoError(t, os.WriteFile(program, nil, 0o755))
	require.NoError(t, unix.Mount(guest.Binary(t, "goverbs"), program, "", unix.MS_BIND, ""))
	t.Cleanup(func() { assert.NoError(t, unix.Unmount(program, 0)) })
	return jail(root)
}

// passDevices copies the device files in, as a container runtime would.
func (j jail) passDevices(t *testing.T, mode string) {
	t.Helper()
	guest.Run(t, "sh", "-c", `cd "$0" && mkdir -p dev && cp -a /dev/infiniband dev && chmod $1 dev/infiniband/*`,
		string(j), mode)
}

func (j jail) goverbs(t *testing.T, uid uint32, line string) *guest.Process {
	t.Helper()
	return guest.StartCommand(t, &exec.Cmd{
		Path: "/goverbs", Args: strings.Fields("goverbs " + line), Dir: "/", Env: []string{},
		SysProcAttr: &syscall.SysProcAttr{Chroot: string(j), Credential: &syscall.Credential{Uid: uid, Gid: uid}},
	})
}

func TestInAnEmptyContainer(t *testing.T) {
	const root, user = 0, guest.Nobody
	j := newJail(t)
	fails(t, j.goverbs(t, root, "doctor"), 1, "a container needs /dev/infiniband")
	fails(t, j.goverbs(t, root, "devices"), 1, "rxe0 cannot be used")
	assert.Contains(t, j.goverbs(t, root, "counters").Wait(), "sent_pkts", "by netlink")
	fails(t, j.goverbs(t, user, "link add other veth0"), 1, "needs root")
	j.passDevices(t, "600")
	denied := j.goverbs(t, user, "doctor")
	fails(t, denied, 1, "give this user read and write access")
	assert.Regexp(t, `warn +host +rdma_cm .*permission denied`, denied.Output())

	j.passDevices(t, "666")
	assert.Contains(t, j.goverbs(t, user, "devices").Wait(), "veth1")
	assert.Contains(t, j.goverbs(t, user, "doctor").Wait(), "verified")
	for line, want := range map[string]string{"pingpong -e -c -n 10": "10 messages verified",
		"bench -e -n 10 read": "65536"} {
		server, client := j.goverbs(t, user, line), j.goverbs(t, user, line+" "+guest.B.IPv4.String())
		assert.Contains(t, client.Wait(), want)
		assert.Contains(t, server.Wait(), want)
	}
}

func TestDoctorWithoutLockedMemory(t *testing.T) {
	guest.Child{UID: guest.Nobody, Rlimits: map[int]uint64{unix.RLIMIT_MEMLOCK: 0}}.Run(t, func() {
		findings := decodeFindings(t, goverbs(t, "doctor -json -d rxe0"), 1)
		failed := slices.DeleteFunc(findings, func(f finding) bool { return f.Verdict != "fail" })
		require.Len(t, failed, 2)
		assert.Contains(t, failed[0].Remedy, "ulimit -l")
		assert.Equal(t, "loopback", failed[1].Check)
	})
}

// finding is an element of "doctor -json".
type finding struct{ Verdict, Subject, Check, Detail, Remedy string }

// decodeFindings waits for a doctor to end with status, and returns what it found.
func decodeFindings(t *testing.T, doctor *guest.Process, status int) (findings []finding) {
	t.Helper()
	require.Equal(t, status, doctor.Exit(), doctor.Output())
	_, list, _ := strings.Cut(doctor.Output(), "[\n")
	require.NoError(t, json.NewDecoder(strings.NewReader("["+list)).Decode(&findings), doctor.Output())
	return findings
}

// counter is an element of "counters -json".
type counter struct {
	Device, Group, Name string
	Port                int
	Value               uint64
	PerSecond           *float64
}
