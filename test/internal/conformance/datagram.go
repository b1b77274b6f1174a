package conformance

import (
	"net/netip"
	"slices"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/test/internal/rig"
	"github.com/goverbs/goverbs/uverbs"
)

func datagramTests() []test {
	return slices.Concat(
		over(datagrams, on(0, "ManyPeers", datagramManyPeers), on(0, "Refused", datagramRefused)),
		over([]uverbs.QPType{uverbs.UD},
			on(0, "WrongQKey", datagramWrongQKey),
			on(0, "NoRoomForHeader", datagramNoRoom),
			on(0, "Reply", datagramReply).given(senderAddress),
			on(0, "GlobalHeader", datagramHeader).given(senderAddress),
			on(uverbs.FeatureMulticast, "Multicast", multicastGroup),
			on(uverbs.FeatureMulticast, "MulticastRefused", multicastRefused),
		))
}

// One batch goes to several QPs, each with a Q_Key of its own.
func datagramManyPeers(e *env) {
	x, y := e.pair(uverbs.QPConfig{})
	z := e.b.End(uverbs.QPConfig{Type: e.kind, QKey: uverbs.Set[uint32](0)})
	z.ConnectTo(x, uverbs.ConnectOptions{})
	toZ, inboxes := x.DestOf(z), []*uverbs.MR{y.Inbox(1, 8), z.Inbox(1, 8)}
	x.Post(func(b uverbs.Batch) {
		b.SendInline(1, 0, rig.Pattern(0, 8))
		b.To(toZ)
		b.SendInline(2, 0, rig.Pattern(1, 8))
	})
	rig.Succeeded(e, x.SendCQ, 2)
	for i, end := range []*rig.End{y, z} {
		c := end.Received(1)
		rig.Same(e, rig.Pattern(uint64(i), 8), c.Payload(inboxes[i].Bytes()))
		require.Equal(e, x.QP.Number(), c.SourceQP())
	}
}

func datagramRefused(e *env) {
	x, y := e.pair(uverbs.QPConfig{})
	closed, foreign, wide := x.DestOf(y), x.Dest, x.Dest
	foreign.AH, wide.QP = rig.Must(x.WithNewPD().PD.CreateAH(x.Dest.AH.Path()))(e), 1<<24
	require.NoError(e, closed.AH.Close())
	sendTo := func(dest uverbs.Dest) error { return x.Try(func(b uverbs.Batch) { b.To(dest); b.Send(1, 0) }) }
	rig.Refused(e, sendTo(uverbs.Dest{}), uverbs.ErrInvalid, "AH")
	rig.Refused(e, sendTo(closed), uverbs.ErrClosed, "AH")
	rig.Refused(e, sendTo(foreign), uverbs.ErrInvalid, "belongs to")
	rig.Refused(e, sendTo(wide), uverbs.ErrInvalid, "24 bits")

	// The last batch's destination does not carry over.
	x.Ping()
	b := x.QP.Begin()
	b.Send(1, 0)
	rig.Refused(e, b.Commit(), uverbs.ErrInvalid, "To")

	huge := x.Alloc(max(largestMessage(e, x), min(port(e, x).MaxMessageSize, 16<<10))+1, 0)
	if e.has(uverbs.FeatureRC) { // EFA's datagrams may exceed the MTU that it reports
		huge = x.Alloc(port(e, x).MTU+1, 0)
		capped, _ := e.pair(uverbs.QPConfig{MTU: 256})
		rig.Refused(e, capped.Try(func(b uverbs.Batch) { b.Send(1, 0, huge.Section(0, 257)) }), uverbs.ErrInvalid,
			"MTU", "256")
	}
	rig.Refused(e, x.Try(func(b uverbs.Batch) { b.Send(1, 0, huge.Local()) }), uverbs.ErrInvalid, "MTU")
	rig.Refused(e, x.QP.Connect(y.Endpoint(), uverbs.ConnectOptions{}), uverbs.ErrInvalid, "Activate")
	for word, path := range map[string]uverbs.Path{
		"Port":         {GID: y.Endpoint().GID, Port: x.Dev.Attributes().Ports + 1},
		"FlowLabel":    {GID: y.Endpoint().GID, FlowLabel: 1 << 20},
		"ServiceLevel": {GID: y.Endpoint().GID, ServiceLevel: 16},
		"PathBits":     {GID: y.Endpoint().GID, PathBits: 128},
		"GID":          {},
	} {
		rig.Refused(e, rig.Err(x.PD.CreateAH(path)), uverbs.ErrInvalid, word)
	}
	if port(e, x).LinkLayer != uverbs.LinkInfiniBand {
		rig.Refused(e, rig.Err(x.PD.CreateAH(uverbs.Path{LID: 1})), uverbs.ErrInvalid, "GID")
	}
	x.Ping()
}

func datagramWrongQKey(e *env) {
	x, y := e.pair(uverbs.QPConfig{})
	wrong, inbox := x.Dest, y.Inbox(1, 8)
	wrong.QKey++
	x.Do(func(b uverbs.Batch) { b.To(wrong); b.SendInline(2, 0, []byte("wrong")) })
	x.Do(func(b uverbs.Batch) { b.SendInline(3, 0, []byte("right")) })
	require.Equal(e, "right", string(y.Received(1).Payload(inbox.Bytes())))
	require.NoError(e, y.QP.Modify(uverbs.QPAttr{QKey: uverbs.Set(wrong.QKey)}))
	require.Equal(e, wrong.QKey, y.Endpoint().QKey)
	x.Dest = wrong
	x.Ping()
}

// A buffer of exactly the payload's size is not overrun. Either its receive
// fails, or, on later rxe, the datagram is dropped and the receive serves the next.
func datagramNoRoom(e *env) {
	const size = 64
	x, y := e.pair(uverbs.QPConfig{})
	from, to := x.Filled(1, size, 0), y.Alloc(2*size, 0)
	y.Recv(1, to.Section(0, size))
	x.Post(func(b uverbs.Batch) { b.Send(2, 0, from.Local()) })
	rig.Take(e, x.SendCQ, 1)
	x.Post(func(b uverbs.Batch) { b.SendInline(3, 0, []byte("fits")) })
	if c := rig.Take(e, y.RecvCQ, 1)[0]; c.Err() != nil {
		require.ErrorContains(e, c.Err(), "receive buffer")
		require.Nil(e, c.Payload(to.Bytes()))
	} else {
		require.Equal(e, "fits", string(c.Payload(to.Bytes())))
	}
	rig.Untouched(e, to.Bytes()[size:])
}

func datagramReply(e *env) {
	x, y := e.pair(uverbs.QPConfig{})
	inbox := y.Inbox(1, 8)
	x.Do(func(b uverbs.Batch) { b.SendInline(2, 0, []byte("who")) })
	c := y.Received(1)
	source, ok := c.Source(inbox.Bytes())
	global := port(e, x).LinkLayer != uverbs.LinkInfiniBand // Within a subnet there is no global header.
	require.Equal(e, global, ok)
	if global {
		require.Equal(e, x.Endpoint().GID, source)
		rig.Refused(e, rig.Err(y.QP.ReplyPath(c, nil)), uverbs.ErrInvalid, "header")
	}
	require.Equal(e, x.Endpoint().LID, c.SourceLID())
	back := rig.Must(y.QP.ReplyPath(c, inbox.Bytes()))(e)
	y.Dest = uverbs.Dest{AH: rig.Must(y.PD.CreateAH(back))(e), QP: c.SourceQP(), QKey: uverbs.DefaultQKey}
	y.Ping()
}

// What the handle says of the global header arrives in the receiver's buffer.
func datagramHeader(e *env) {
	x, y := e.pair(uverbs.QPConfig{})
	path := y.Endpoint().Path()
	path.Source = x.Source
	path.FlowLabel, path.TrafficClass, path.HopLimit = 0x12345, 0x68, 9
	x.Dest.AH = rig.Must(x.PD.CreateAH(path))(e)
	inbox := y.Inbox(1, 8)
	x.Do(func(b uverbs.Batch) { b.Send(2, 0) })
	back := rig.Must(y.QP.ReplyPath(y.Received(1), inbox.Bytes()))(e)
	require.Equal(e, path.TrafficClass, back.TrafficClass)
	if !path.GID.Is4() && e.does(flowLabelSent) {
		require.Equal(e, path.FlowLabel, back.FlowLabel)
	}
	if port(e, x).LinkLayer == uverbs.LinkInfiniBand { // on Ethernet the kernel takes the route's
		require.Equal(e, path.HopLimit, hopLimit(path, inbox))
	}
}

// hopLimit reads that field of a datagram that came along path.
func hopLimit(path uverbs.Path, inbox *uverbs.MR) uint8 {
	const inIPv6, inIPv4 = 7, 28
	if path.GID.Is4() {
		return inbox.Bytes()[inIPv4]
	}
	return inbox.Bytes()[inIPv6]
}

// groupFor returns a group of local scope, in the family of the end's address.
func groupFor(e *env, end *rig.End) uverbs.Path {
	switch {
	case port(e, end).LinkLayer == uverbs.LinkInfiniBand:
		return uverbs.Path{GID: netip.MustParseAddr("ff12:401b:ffff::4791"), LID: 0xc123}
	case end.Endpoint().GID.Is4():
		return uverbs.Path{GID: netip.MustParseAddr("239.255.47.91")}
	}
	return uverbs.Path{GID: netip.MustParseAddr("ff15::4791")}
}

// Each member gets a copy until it leaves. One is closed as a member.
func multicastGroup(e *env) {
	x, y := e.pair(uverbs.QPConfig{})
	z := e.b.End(uverbs.QPConfig{Type: uverbs.UD})
	require.NoError(e, z.QP.Activate())
	group := groupFor(e, x)
	path := group
	path.Source, path.HopLimit = x.Endpoint().GID, 1
	all := uverbs.Dest{AH: rig.Must(x.PD.CreateAH(path))(e), QP: uverbs.MulticastQP, QKey: uverbs.DefaultQKey}
	announce := func(text string, members ...*rig.End) {
		var inboxes []*uverbs.MR
		for _, member := range members {
			inboxes = append(inboxes, member.Inbox(1, len(text)))
		}
		x.Do(func(b uverbs.Batch) { b.To(all); b.SendInline(2, 0, []byte(text)) })
		for i, member := range members {
			require.Equal(e, text, string(member.Received(1).Payload(inboxes[i].Bytes())))
			require.Equal(e, path.HopLimit, hopLimit(path, inboxes[i]))
		}
	}
	for _, member := range []*rig.End{y, z, y} {
		require.NoError(e, member.QP.Join(group))
	}
	announce("both", y, z)
	require.NoError(e, y.QP.Leave(group))
	inbox := y.Inbox(3, 8)
	announce("one", z)
	x.Do(func(b uverbs.Batch) { b.SendInline(4, 0, []byte("direct")) })
	require.Equal(e, "direct", string(y.Received(3).Payload(inbox.Bytes())))
	require.NoError(e, z.QP.Close())
}

func multicastRefused(e *env) {
	x := e.a.End(uverbs.QPConfig{Type: uverbs.UD})
	rig.Refused(e, x.QP.Join(x.Endpoint().Path()), uverbs.ErrInvalid, "multicast")
	rig.Refused(e, x.QP.Leave(groupFor(e, x)), uverbs.ErrInvalid, "not joined")
	rig.Refused(e, e.a.End(uverbs.QPConfig{}).QP.Join(groupFor(e, x)), uverbs.ErrInvalid, "UD")
}
