package transfer

import (
	"net/netip"

	"github.com/goverbs/goverbs/uverbs"
)

// PeerStats describe what this side does with a peer, at one moment. What the peer reads and writes, by RDMA or
// TCP, is not seen here.
type PeerStats struct {
	Transport Transport
	Connected bool
	Links     []LinkStats

	Pending            int    // operations that are not done
	Operations, Failed uint64 // that are done, and those of them that failed

	RDMABytes, TCPBytes uint64 // that were read or written
	Failovers           uint64 // links that failed while they were up; on iWARP, a refusal can look like that
	Reconnects          uint64
}

// LinkStats describe a QP to a peer that is up.
type LinkStats struct {
	Device   string
	Remote   netip.Addr // the GID of the peer's port
	InFlight int        // bytes
	QP       uverbs.QPStats
}

// Stats describes the peer. It works after Close.
func (p *Peer) Stats() PeerStats {
	p.engine.mu.Lock()
	defer p.engine.mu.Unlock()
	stats := p.stats
	stats.Transport, stats.Connected, stats.Pending = p.transport(), p.session != nil, len(p.ops)
	for _, s := range p.slots {
		if l := s.lane; l != nil && l.up {
			stats.Links = append(stats.Links,
				LinkStats{l.local.dev.String(), netip.AddrFrom16(l.remote.GID).Unmap(), l.bytes, l.qp.Stats()})
		}
	}
	return stats
}
