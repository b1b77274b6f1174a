package uverbs

import (
	"encoding/hex"
	"math"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/eventq"
	"github.com/goverbs/goverbs/internal/driver"
)

func TestBestSource(t *testing.T) {
	addr := netip.MustParseAddr
	var table []GID // as a ConnectX has it
	for _, a := range []string{"fe80::1", "2001:db8::1", "192.0.2.1", "198.51.100.1"} {
		for _, kind := range []GIDType{GIDRoCEv1, GIDRoCEv2} {
			table = append(table, GID{Addr: addr(a), Index: len(table), Type: kind})
		}
	}
	assert.Equal(t, 5, bestSource(table, netip.Addr{}, netip.Addr{}).Index)
	assert.Equal(t, 7, bestSource(table, addr("198.51.100.1"), addr("198.51.100.2")).Index)
	assert.Equal(t, 3, bestSource(table[:4], netip.Addr{}, addr("2001:db8::2")).Index)
	assert.Equal(t, 1, bestSource(table[:4], netip.Addr{}, addr("fe80::2")).Index)
}

func TestSourceIndexIsNeverTruncated(t *testing.T) {
	table := []GID{{Addr: netip.MustParseAddr("192.0.2.1"), Index: 255},
		{Addr: netip.MustParseAddr("192.0.2.2"), Index: 256}}
	usable, err := sourceWish{}.filter(table)
	require.NoError(t, err)
	assert.Equal(t, table[:1], usable)
	_, err = sourceWish{addr: table[1].Addr}.filter(table)
	require.ErrorContains(t, err, "192.0.2.2 has GID index 256")
}

// Taken as absent, such a prefix would match every packet.
func TestFlowRuleRefusesABadPrefix(t *testing.T) {
	bad := netip.PrefixFrom(netip.MustParseAddr("192.0.2.0"), 33)
	require.NoError(t, new(FlowRule).check(RawPacket))
	require.ErrorIs(t, (&FlowRule{SrcIP: bad}).check(RawPacket), ErrInvalid)
	require.ErrorIs(t, (&FlowRule{DstIP: bad}).check(RawPacket), ErrInvalid)
}

func TestTransitionsNameTheAttribute(t *testing.T) {
	const toRTR = maskPeer | maskResponder
	require.NoError(t, rcSteps.check(RC, StateInit, StateRTR, toRTR|maskAccess))
	require.ErrorContains(t, rcSteps.check(RC, StateInit, StateRTR, toRTR&^driver.MaskDestQP), "needs PeerQP")
	require.ErrorContains(t, rcSteps.check(RC, StateInit, StateRTR, toRTR|maskQKey), "does not take QKey")
	require.ErrorIs(t, rcSteps.check(RC, StateInit, StateRTS, 0), ErrState)
	require.ErrorIs(t, udSteps.check(UD, StateReset, StateError, 0), ErrState)
	require.ErrorIs(t, dcTargetSteps.check(DCTarget, StateRTR, StateError, 0), ErrState)
}

// The fast path must never take a section that the slow path would refuse.
func TestFitsAgreesWithCheck(t *testing.T) {
	pd, r := new(PD), &registration{size: 100}
	r.pd.Store(pd)
	edges := []int{math.MinInt, -100, -1, 0, 1, 50, 99, 100, 101, math.MaxInt - 1, math.MaxInt}
	for _, offset := range edges {
		for _, length := range edges {
			l := Local{r, offset, length}
			inside := offset >= 0 && offset <= 100 && length >= 0 && length <= 100-offset
			assert.Equal(t, inside, l.check(pd, 0) == nil, "%d+%d", offset, length)
			assert.Equal(t, inside && length > 0, l.fits(pd, math.MaxInt32), "%d+%d", offset, length)
			assert.Equal(t, inside, Local{r, 0, 100}.Section(offset, length).check(pd, 0) == nil, "%d+%d", offset,
				length)
		}
	}
	require.ErrorIs(t, Local{r, 10, 10}.Section(5, 6).check(pd, 0), ErrOutOfRange, "inside the MR, but not its parent")
}

const (
	ipv4Header = "45b8004000004000401100f4" + "c0000201" + "c0000202"
	ipv6Header = "6b8abcde00281140" + "20010db8000000000000000000000001" + "20010db8000000000000000000000002"
)

func headerBytes(t testing.TB, text string) []byte {
	t.Helper()
	b, err := hex.DecodeString(text)
	require.NoError(t, err)
	return b
}

func TestIPv4HeaderBehindLeftoversOfIPv6(t *testing.T) {
	b := [UDHeaderSize]byte(headerBytes(t, ipv6Header))
	h, ok := parseHeader(b)
	require.True(t, ok)
	assert.Equal(t, networkHeader{netip.MustParseAddr("2001:db8::1"), netip.MustParseAddr("2001:db8::2"), 0xabcde, 0xb8,
		true}, h)

	copy(b[20:], headerBytes(t, ipv4Header))
	b[30], b[31] = 0xb5, 0xf1 // the checksum
	h, ok = parseHeader(b)
	require.True(t, ok)
	assert.Equal(t, networkHeader{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2"), 0, 0xb8, true}, h)
}

func FuzzDatagram(f *testing.F) {
	f.Add(headerBytes(f, ipv6Header+"68656c6c6f"), uint32(45))
	f.Add(append(make([]byte, 20), headerBytes(f, ipv4Header)...), uint32(40))
	f.Add([]byte{0x60}, uint32(math.MaxUint32))
	f.Fuzz(func(t *testing.T, buf []byte, length uint32) {
		c := Completion{driver.Completion{Op: driver.OpRecv, Len: length, Flags: driver.HasGRH | driver.HasHeaderRoom}}
		if payload := c.Payload(buf); payload != nil {
			require.Equal(t, buf[UDHeaderSize:length], payload)
		}
		source, ok := c.Source(buf)
		require.Equal(t, ok, source.IsValid())
	})
}

// An event is delivered once with the object that its cookie names, or dropped.
func FuzzEvent(f *testing.F) {
	for kind := range uint8(len(eventNames) + 1) {
		for element := range uint64(5) {
			f.Add(kind, element)
		}
	}
	f.Fuzz(func(t *testing.T, kind uint8, element uint64) {
		d := &Device{objects: map[driver.Cookie]*object{}}
		cq, qp, srq := &CQ{dev: d}, new(QP), new(SRQ)
		cq.object, qp.object, srq.object = d.newObject(cq, rankCQ), d.newObject(qp, rankQP), d.newObject(srq, rankSRQ)
		for _, o := range []*object{&cq.object, &qp.object, &srq.object} {
			o.adopt()
		}
		q, err := eventq.New[Event](2)
		require.NoError(t, err)
		require.NoError(t, d.listeners.add(q, "device"))

		d.handle(EventType(kind), element)
		event, err := q.Read()
		if err != nil {
			require.Nil(t, d.find(driver.Cookie(element)), "an event of a live object was dropped")
			return
		}
		require.Equal(t, EventType(kind), event.Type)
		require.NotEmpty(t, event.String())
		require.True(t, event.CQ == nil || element == 1)
		require.True(t, event.QP == nil || element == 2)
		require.True(t, event.SRQ == nil || element == 3)
		require.Zero(t, q.Len())
	})
}

func TestFailedCompletionExplainsItself(t *testing.T) {
	for status, words := range statusWords {
		c := Completion{driver.Completion{ID: 9, QP: 17, Op: driver.OpRecv, Status: driver.Status(status)}}
		if status == StatusSuccess {
			require.NoError(t, c.Err())
			continue
		}
		require.NotEmpty(t, words.cause)
		require.EqualError(t, c.Err(), "uverbs: QP 17: Recv 9: "+words.name+": likely "+words.cause)
	}
	flushed, refused := &CompletionError{Status: StatusFlushed}, &CompletionError{Status: StatusRemoteAccess}
	require.ErrorIs(t, flushed, ErrFlushed)
	require.NotErrorIs(t, refused, ErrFlushed)
}
