package connectx

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var services = []service{serviceRC, serviceUC, serviceUD, serviceXRC, serviceDCI, serviceUMR, serviceRawSQ}

// throw posts a WQE whose control segment alone is sound, and checks that the
// device answers it.
func throw(t testing.TB, kind, op byte, body []byte) {
	r := newRig(t, Options{})
	var a, b *end
	if s := services[int(kind)%len(services)]; s == serviceRawSQ {
		a = r.newRawSQ()
	} else {
		a, b = r.pair(s, nil)
		b.postReceive(64)
	}
	w := a.build(operation(op), body[:min(len(body), depth*entrySize-segmentSize)/segmentSize*segmentSize])
	be.PutUint32(w[controlImmediate:], r.newWindow(nil))
	a.submitWQE(w)
	r.Advance(time.Second)
	require.Len(t, a.cq.outcomes(), 1)
	_ = r.Violations()
}

type wqeSeed struct {
	kind, op byte
	body     []byte
}

func tcpHeaders() []byte {
	h := make([]byte, ethernetHeaderSize+ipv4HeaderSize+tcpHeaderSize)
	be.PutUint16(h[etherTypeOffset:], etherTypeIPv4)
	ip := h[ethernetHeaderSize:]
	ip[0], ip[ipv4Protocol], ip[ipv4HeaderSize+tcpDataOffset] = 0x45, protocolTCP, 5<<4
	return h
}

func wqeSeeds(t testing.TB) []wqeSeed {
	r := newRig(t, Options{})
	a, b := r.pair(serviceRC, nil)
	remote, large := remoteSegment(r.key, r.inbox()), make(record, 5*segmentSize)
	large[ethernetFlags], large[ethernetMSS+1], large[ethernetInlineSize+1] = 0xc0, 10, byte(copy(large[ethernetInline:], tcpHeaders()))
	return []wqeSeed{
		{0, byte(opSend), slices.Concat(inlineSegment("text"), r.local(8))},
		{0, byte(opFetchAdd), slices.Concat(remote, remote, r.local(8))},
		{0, byte(opUMR), a.bind(0, nil)[segmentSize:]},
		{1, byte(opWriteImmediate), slices.Concat(remote, r.local(8))},
		{2, byte(opSend), slices.Concat(addressVector(b, fields{avGlobal: 1}), r.local(8))},
		{3, byte(opRead), slices.Concat(remote, remote, r.local(8))},
		{4, byte(opSend), addressVector(b, nil)},
		{6, byte(opLSO), slices.Concat(large, r.local(35))},
	}
}

func FuzzWQE(f *testing.F) {
	for _, s := range wqeSeeds(f) {
		f.Add(s.kind, s.op, s.body)
	}
	f.Fuzz(func(t *testing.T, kind, op byte, body []byte) { throw(t, kind, op, body) })
}

func TestDamagedWQEsAreAnswered(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, s := range wqeSeeds(t) {
		for range 40 {
			body := slices.Clone(s.body)
			for range 1 + random.IntN(3) {
				body[random.IntN(len(body))] = byte(random.Uint32())
			}
			throw(t, s.kind, s.op, body)
		}
	}
}

func FuzzCommand(f *testing.F) {
	for code := range New(Options{}).commandSet() {
		head := be.AppendUint16(nil, uint16(code))
		f.Add(head)
		named := record(slices.Concat(head, bytes.Repeat([]byte{0xff}, 300)))
		named.put(cmdNumber, firstWideNumber)
		f.Add([]byte(named))
	}
	f.Fuzz(func(t *testing.T, in []byte) {
		r := newRig(t, Options{})
		a, b := r.pair(serviceRC, nil)
		r.submit(in[:min(len(in), 2*pageSize)])
		b.postReceive(8)
		a.post(opSend, r.local(8))
		r.Advance(time.Second)
		_ = r.Violations()
	})
}

func FuzzFrame(f *testing.F) {
	f.Add(append(tcpHeaders(), "some payload"...), uint8(len(tcpHeaders())), uint8(5))
	f.Fuzz(func(t *testing.T, whole []byte, headerSize, mss uint8) {
		frames, err := segmentTCP(whole, min(int(headerSize), len(whole)), int(mss))
		if err != nil && len(whole) >= ethernetHeaderSize {
			frames = [][]byte{slices.Clone(whole)}
		}
		for _, frame := range frames {
			p := parsePacket(frame)
			p.matchKey()
			p.fillChecksums(true, true)
			ip, transport := p.verifyChecksums()
			require.Equal(t, p.version != 0, ip)
			require.Equal(t, p.checksumField() != nil, transport)
		}
	})
}
