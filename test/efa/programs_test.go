//go:build integration && linux

package efa

import (
	"bytes"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/internal/guest"
	"github.com/goverbs/goverbs/test/internal/interop"
	"github.com/goverbs/goverbs/uverbs"
)

// The protocol of test/peers/efa/testdata/peer.c.
const (
	peerMessages = 48
	peerSlot     = 8192
	peerRegion   = 1 << 16
	peerReads    = 16
)

func peerMessage(i int) []byte {
	message := make([]byte, 3*i*i)
	for j := range message {
		message[j] = byte(i + j)
	}
	return message
}

func peerRegionOf(qp uint32) []byte {
	region := make([]byte, peerRegion)
	for j := range region {
		region[j] = byte(j*7 + j/256 + int(qp))
	}
	return region
}

// startPeer starts the C peer, offers it region, aims the node at it and returns its region.
func (n *node) startPeer(region uverbs.Remote) (peer *guest.Process, theirs uverbs.Remote, hangUp func() error) {
	t, own := n.t, n.endpoint()
	n.aimAt(own) // The peer is on this host, and reads as soon as it has our address.
	cmd := exec.Command(guest.Binary(t, "efa-peer"))
	input := must(cmd.StdinPipe())(t)
	peer = guest.StartCommand(t, cmd)
	must(fmt.Fprintln(input, own.GID, own.QP, own.QKey, region.Addr(), uint32(region.Key())))(t)

	var gid string
	var address uint64
	var key uverbs.RemoteKey
	e := uverbs.Endpoint{Type: uverbs.SRD}
	must(fmt.Sscan(peer.AwaitOutput("\n").Output(), &gid, &e.QP, &e.QKey, &address, &key))(t)
	e.GID = must(netip.ParseAddr(gid))(t)
	n.aimAt(e)
	return peer, uverbs.NewRemote(address, peerRegion, key), input.Close
}

func TestAPeerOnLibefa(t *testing.T) {
	a := newNode(t, srd)
	require.NoError(t, a.qp.Activate())
	a.aimAt(a.endpoint())
	if a.lacks(uverbs.FeatureRead) {
		return
	}
	inbox, fetched := a.alloc(peerMessages*peerSlot), a.alloc(peerRegion)
	for i := range peerMessages {
		a.receive(uint64(i), inbox.Section(i*peerSlot, peerSlot))
	}
	region := must(a.pd.AllocCopy(peerRegionOf(a.qp.Number()), uverbs.AccessRemoteRead))(t)
	peer, theirs, hangUp := a.startPeer(region.Remote())

	a.post(func(q uverbs.Batch) {
		offset := 0
		for i := range peerMessages {
			size := copy(a.mr.Bytes()[offset:], peerMessage(i))
			q.SendImm(0, uint32(i), 0, a.mr.Section(offset, size))
			offset += size
		}
		const piece = peerRegion / peerReads
		for offset := 0; offset < peerRegion; offset += piece {
			q.Read(0, theirs.Section(offset, piece), 0, fetched.Section(offset, piece))
		}
	})
	var received []uint64
	for _, c := range a.succeed(2*peerMessages + peerReads) {
		if i, ok := c.Imm(); ok {
			received = append(received, uint64(i))
			assert.Equal(t, peerMessage(int(i)), c.Payload(inbox.Bytes()[c.ID()*peerSlot:]))
			assert.Equal(t, a.peer.QP, c.SourceQP())
		}
	}
	assert.ElementsMatch(t, upTo(peerMessages), received)
	assert.True(t, bytes.Equal(peerRegionOf(a.peer.QP), fetched.Bytes()))
	peer.AwaitOutput("done")
	require.NoError(t, hangUp())
	peer.Wait()
}

func TestAgainstTheStockPingpong(t *testing.T) {
	if *firstGeneration {
		t.Skip("the stock program would wait for events")
	}
	end := interop.End{Device: deviceName, GID: "0"}
	interop.Pingpong(t, end, end, "ud")
}

func TestTheExampleFetchesAFile(t *testing.T) {
	const address, port = "127.0.0.1:7471", 7471
	a := newNode(t, srd)
	want := bytes.Repeat(a.mr.Bytes()[:100_003], 50) // more pieces than are in flight at once
	file, program := filepath.Join(t.TempDir(), "file"), guest.Binary(t, "srdread")
	require.NoError(t, os.WriteFile(file, want, 0o600))
	server := guest.Start(t, program, "-serve", file, address)
	if !a.has(uverbs.FeatureRead) {
		assert.Equal(t, 1, server.Exit())
		assert.Contains(t, server.Output(), "Read")
		return
	}
	server.AwaitTCP(port)
	var got bytes.Buffer
	client := exec.Command(program, address)
	client.Stdout = &got
	guest.StartCommand(t, client).Wait()
	server.Wait()
	assert.True(t, bytes.Equal(want, got.Bytes()))
}
