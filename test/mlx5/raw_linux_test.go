//go:build integration

package mlx5

import (
	"net"
	"net/netip"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/internal/guest"
	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

// The card's port is looped back, so one raw packet QP receives what another sends.
func TestRawPackets(t *testing.T) {
	if !roce() || *cqeVersion == 0 {
		h, _ := open(t)
		_, err := h.PD.CreateQP(uverbs.QPConfig{Type: uverbs.RawPacket, SendCQ: h.CQ(uverbs.CQConfig{})})
		rig.Refused(t, err, uverbs.ErrNotSupported, "RawPacket", deviceName)
		return
	}
	for _, c := range []struct {
		name string
		run  func(*wire)
	}{
		{"Frames", (*wire).frames}, {"Checksums", (*wire).checksums}, {"Segmentation", (*wire).segmentation},
		{"Steering", (*wire).steering}, {"Priority", (*wire).priority}, {"BeforeActivation", (*wire).beforeActivation},
	} {
		t.Run(c.name, func(t *testing.T) {
			h, _ := open(t)
			w := &wire{T: t, h: h, inbox: h.Alloc(rawDepth*frameRoom, 0)}
			w.sender = w.end()
			require.NoError(t, w.sender.QP.Activate())
			c.run(w)
		})
	}
	t.Run("Unprivileged", func(t *testing.T) {
		guest.Child{UID: guest.Nobody}.Run(t, func() {
			h := rig.Open(t, deviceName, netip.Addr{})
			_, err := h.PD.CreateQP(uverbs.QPConfig{Type: uverbs.RawPacket, SendCQ: h.CQ(uverbs.CQConfig{}),
				SendDepth: 1, RecvDepth: 1})
			rig.Refused(t, err, syscall.EPERM, "CAP_NET_RAW")
		})
	})
}

const rawDepth, frameRoom = 8, 2048

type wire struct {
	*testing.T
	h      *rig.Host
	sender *rig.End
	inbox  *uverbs.MR
}

func (w *wire) end() *rig.End {
	return w.h.End(uverbs.QPConfig{Type: uverbs.RawPacket, SendDepth: 2, RecvDepth: rawDepth, MaxInline: 128,
		MaxTSOHeader: 78})
}

// listen returns an active QP that gets what the rule matches.
func (w *wire) listen(rule uverbs.FlowRule) (*rig.End, *uverbs.Flow) {
	e := w.end()
	w.stock(e)
	require.NoError(w, e.QP.Activate())
	return e, rig.Must(e.QP.CreateFlow(rule))(w)
}

func (w *wire) stock(e *rig.End) {
	for slot := range rawDepth {
		e.Recv(uint64(slot), w.inbox.Section(slot*frameRoom, frameRoom))
	}
}

func (w *wire) send(f frame, flags uverbs.Flags) {
	w.sender.Do(func(b uverbs.Batch) { b.SendInline(1, flags, f.bytes()) })
}

// expect requires the next frame to be f, and posts its buffer again.
func (w *wire) expect(e *rig.End, f frame) uverbs.Completion {
	w.Helper()
	c := rig.Succeeded(w, e.RecvCQ, 1)[0]
	buffer := w.inbox.Section(int(c.ID())*frameRoom, frameRoom)
	require.Equal(w, f.bytes(), buffer.Bytes()[:c.Len()])
	require.Equal(w, e.QP.Number(), c.QP())
	e.Recv(c.ID(), buffer)
	return c
}

// A card that needs the link header in the WQE must find it wherever the buffers part.
func (w *wire) frames() {
	f := usualFrame()
	e, _ := w.listen(uverbs.FlowRule{DstMAC: f.mac})
	w.send(f, 0)
	w.expect(e, f)
	f.payload = rig.Pattern(1, 1400)
	mr := rig.Must(w.h.PD.AllocCopy(f.bytes(), 0))(w)
	for _, cut := range []int{0, 1, 17, 18, 19, 1000} {
		c := w.sender.Do(func(b uverbs.Batch) {
			if cut == 0 {
				b.Send(1, 0, mr.Local())
			} else {
				b.Send(1, 0, mr.Section(0, cut), mr.Section(cut, mr.Len()-cut))
			}
		})
		require.Equal(w, mr.Len(), c.Len())
		w.expect(e, f)
	}
	rig.Refused(w, w.sender.Try(func(b uverbs.Batch) { b.Send(1, 0) }), uverbs.ErrInvalid)
}

func (w *wire) checksums() {
	e, _ := w.listen(uverbs.FlowRule{DstMAC: usualFrame().mac})
	for _, protocol := range []uverbs.Protocol{uverbs.UDP, uverbs.TCP} {
		right := usualFrame()
		right.protocol = protocol
		blank := right
		blank.noChecksums = true
		w.send(blank, 0)
		c := w.expect(e, blank)
		require.False(w, c.ChecksumOK())
		w.send(blank, uverbs.Checksum)
		c = w.expect(e, right)
		require.True(w, c.ChecksumOK())
	}
}

// The rounds move the header over the end of the send ring.
func (w *wire) segmentation() {
	const mss, size = 1000, 3500
	e, _ := w.listen(uverbs.FlowRule{DstMAC: usualFrame().mac})
	payload := w.h.Filled(1, size, 0)
	for round := range 12 {
		f := usualFrame()
		if round%2 == 1 {
			f.from, f.to = netip.MustParseAddrPort("[2001:db8:1::1]:1000"), netip.MustParseAddrPort("[2001:db8:1::2]:2000")
		}
		f.protocol, f.id, f.sequence, f.flags, f.payload = uverbs.TCP, 7, 1<<32-1500, tcpACK|tcpPSH|tcpFIN, nil
		c := w.sender.Do(func(b uverbs.Batch) {
			b.SendTSO(1, f.bytes(), mss, 0, payload.Section(0, 10), payload.Section(10, size-10))
		})
		require.Equal(w, uverbs.OpSendTSO, c.Op())
		for segment := range slices.Chunk(payload.Bytes(), mss) {
			if f.payload, f.flags = segment, tcpACK; len(segment) < mss {
				f.flags |= tcpPSH | tcpFIN
			}
			w.expect(e, f)
			f.id, f.sequence = f.id+1, f.sequence+mss
		}
		rig.Quiet(w, e.RecvCQ)
		if round%3 == 0 { // which shifts the next header by an odd number of blocks
			w.send(frame{mac: net.HardwareAddr{2, 0, 0, 0, 0, 9}, from: f.from, to: f.to, protocol: uverbs.UDP,
				payload: make([]byte, 58)}, 0)
		}
	}
}

func (w *wire) steering() {
	usual, prefix, address := usualFrame(), netip.MustParsePrefix, netip.MustParseAddrPort
	with := func(change func(*frame)) frame {
		f := usual
		change(&f)
		return f
	}
	six := func(to string) frame {
		return with(func(f *frame) { f.from, f.to = address("[2001:db8:1::1]:1000"), address(to) })
	}
	tagged := func(vlan uint16) frame { return with(func(f *frame) { f.vlan = vlan }) }
	tcp := with(func(f *frame) { f.protocol = uverbs.TCP })
	for name, c := range map[string]struct {
		rule      uverbs.FlowRule
		hit, miss frame
	}{
		"MAC": {uverbs.FlowRule{DstMAC: usual.mac}, usual,
			with(func(f *frame) { f.mac = net.HardwareAddr{2, 0, 0, 0, 0, 3} })},
		"EtherType": {uverbs.FlowRule{EtherType: uverbs.Set[uint16](0x0800)}, usual, six("[2001:db8:1::2]:2000")},
		"VLAN":      {uverbs.FlowRule{VLAN: uverbs.Set[uint16](300)}, tagged(300), tagged(301)},
		"IPv4": {uverbs.FlowRule{SrcIP: prefix("198.51.100.0/25")}, usual,
			with(func(f *frame) { f.from = address("198.51.100.129:1000") })},
		"IPv6": {uverbs.FlowRule{DstIP: prefix("2001:db8:1::/48")}, six("[2001:db8:1::2]:2000"),
			six("[2001:db8:2::2]:2000")},
		"TCP": {uverbs.FlowRule{Protocol: uverbs.TCP, SrcPort: uverbs.Set[uint16](1000)}, tcp, usual},
		"UDP": {uverbs.FlowRule{Protocol: uverbs.UDP, DstPort: uverbs.Set[uint16](2000)}, usual,
			with(func(f *frame) { f.to = address("198.51.100.2:2001") })},
	} {
		w.Log(name)
		e, flow := w.listen(c.rule)
		w.send(c.miss, 0)
		w.send(c.hit, 0)
		w.expect(e, c.hit)
		rig.Refused(w, e.QP.Close(), uverbs.ErrBusy, "flow")
		require.NoError(w, flow.Close())
		w.send(c.hit, 0)
		rig.Quiet(w, e.RecvCQ)
	}
}

func (w *wire) priority() {
	f := usualFrame()
	second, _ := w.listen(uverbs.FlowRule{Priority: 1, DstMAC: f.mac})
	first, flow := w.listen(uverbs.FlowRule{Protocol: uverbs.UDP})
	w.send(f, 0)
	w.expect(first, f)
	rig.Quiet(w, second.RecvCQ)
	require.NoError(w, flow.Close())
	w.send(f, 0)
	w.expect(second, f)
}

// The device's queue is live from INIT on, and the QP must not be.
func (w *wire) beforeActivation() {
	f, e := usualFrame(), w.end()
	w.stock(e)
	rig.Must(e.QP.CreateFlow(uverbs.FlowRule{DstMAC: f.mac}))(w)
	w.send(f, 0)
	rig.Quiet(w, e.RecvCQ)
	require.NoError(w, e.QP.Activate())
	w.send(f, 0)
	w.expect(e, f)

	idle := w.end()
	w.stock(idle)
	for _, drained := range []*rig.End{e, idle} {
		require.Len(w, rig.Must(drained.QP.Drain(rig.Context(w)))(w), rawDepth)
	}
}
