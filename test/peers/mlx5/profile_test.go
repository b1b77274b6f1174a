package mlx5

import (
	"strconv"

	"github.com/goverbs/goverbs/test/peers/internal/oracle"
	"github.com/goverbs/goverbs/test/peers/internal/pretend"
	"github.com/goverbs/goverbs/test/peers/internal/verbs"
	"github.com/goverbs/goverbs/uverbs"
)

const (
	maxBatch       = 8
	linkHeaderSize = 18
	minTSOHeader   = 54 // Ethernet, IPv4 and TCP
)

var (
	datagrams  = []verbs.Opcode{verbs.Send, verbs.SendImm}
	inlined    = []verbs.Opcode{verbs.Send, verbs.SendImm, verbs.Write, verbs.WriteImm}
	unreliable = append([]verbs.Opcode{verbs.Bind, verbs.Invalidate}, inlined...)
	dynamic    = append([]verbs.Opcode{verbs.Read, verbs.FetchAdd, verbs.CompareSwap}, inlined...)
	reliable   = append([]verbs.Opcode{verbs.SendInvalidate, verbs.Bind, verbs.Invalidate}, dynamic...)
	frames     = []verbs.Opcode{verbs.Send, verbs.TSO}
)

func transports() map[uverbs.QPType]oracle.Transport {
	transport := func(name verbs.QPType, opcodes []verbs.Opcode, flags verbs.Flags) oracle.Transport {
		return oracle.Transport{
			Name: name, Opcodes: opcodes, Listed: opcodes, Inline: inlined, Flags: verbs.Signaled | flags,
			Length: oracle.Range{Most: oracle.RegionSize}, EmptyBuffers: true,
		}
	}
	anyQP := oracle.Range{Least: 2, Most: 1<<24 - 2}

	ud := transport(verbs.UD, datagrams, verbs.Solicited)
	ud.Length.Most, ud.RemoteQPs = 4096, anyQP

	// ibv_post_send cannot address DC. With all of RC's opcodes, the ring has room for what we could send.
	dc := transport(verbs.Vendor, dynamic, verbs.Solicited|verbs.Fence)
	dc.Listed, dc.Built, dc.RemoteQPs = nil, reliable, anyQP

	raw := transport(verbs.RawPacket, frames, verbs.Checksum)
	raw.Length.Least, raw.EmptyBuffers = linkHeaderSize, false

	return map[uverbs.QPType]oracle.Transport{
		uverbs.RC:          transport(verbs.RC, reliable, verbs.Solicited|verbs.Fence),
		uverbs.UC:          transport(verbs.UC, unreliable, verbs.Solicited),
		uverbs.UD:          ud,
		uverbs.XRCSend:     transport(verbs.XRCSend, reliable, verbs.Solicited|verbs.Fence),
		uverbs.XRCRecv:     transport(verbs.XRCRecv, nil, 0),
		uverbs.DCInitiator: dc,
		uverbs.DCTarget:    transport(verbs.Vendor, nil, 0),
		uverbs.RawPacket:   raw,
	}
}

// settings are those of a scenario beside its card.
type settings struct {
	cqeSize     int
	noBlueFlame bool
	noResets    bool // so that the counters can wrap
}

func (m model) profile(s settings) oracle.Profile {
	env := map[string]string{"MLX5_SCATTER_TO_CQE": "0", "MLX5_CQE_SIZE": strconv.Itoa(s.cqeSize)}
	if s.noBlueFlame {
		env["MLX5_SHUT_UP_BF"] = "1"
	}
	return oracle.Profile{
		Library: "libmlx5", Device: m.device(), Env: env, Transports: transports(),
		Windows: []uverbs.MWType{uverbs.MWType1, uverbs.MWType2}, FullAlike: true, ArmsSolicited: true,
		Sizes: oracle.Sizes{
			CQDepth:   oracle.Range{Least: 3, Most: 200},
			SendDepth: oracle.Range{Least: 2, Most: 24},
			SendSGEs:  oracle.Range{Least: 1, Most: 12},
			Inline:    oracle.Range{Least: linkHeaderSize, Most: 400},
			RecvDepth: oracle.Range{Least: 1, Most: 40},
			RecvSGEs:  oracle.Range{Least: 1, Most: 9},
			Batch:     maxBatch,
		},
		NewCards: func(t *oracle.Twin) oracle.Cards { return newCards(t, s) },
	}
}

func (c *cards) Plan(q *oracle.QP, theirs *verbs.QPConfig) {
	switch q.Type {
	case uverbs.RawPacket:
		theirs.TSOHeader = c.Between(minTSOHeader, 150)
	case uverbs.DCInitiator:
		asDCInitiator(c.Devices.Theirs, theirs)
	case uverbs.DCTarget:
		q.Config.DCKey = c.Uint64()
		asDCTarget(c.Devices.Theirs, theirs, q.Config.DCKey)
	default:
	}
}

// Amend gives each TSO a header, or makes it a plain send where libmlx5 would get it wrong. After a header
// that wraps around the ring, libmlx5 puts the buffers 32 bytes too far on. Later in a batch, it may also
// skip as much payload as the frame before had inline header.
func (c *cards) Amend(q *oracle.QP, batch []oracle.Request) {
	const headerOffset = 30
	d := c.qp(q).Theirs
	start := int(d.sendCounter()) * blockSize % len(d.sendRing)
	longest := min(q.Config.MaxTSOHeader, len(d.sendRing)-start-headerOffset)
	for i := range batch {
		switch r := &batch[i]; {
		case r.Opcode != verbs.TSO:
		case i > 0 || longest < minTSOHeader:
			r.Opcode = verbs.Send
		default:
			header := c.Section(c.Between(minTSOHeader, longest))
			r.Header, r.MSS = pretend.Memory(header.Addr, int(header.Len)), uint16(c.Between(1, 9000))
			r.Flags |= verbs.Checksum // which SendTSO implies
		}
	}
}
