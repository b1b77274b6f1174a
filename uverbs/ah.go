package uverbs

import (
	"fmt"
	"sync/atomic"

	"github.com/goverbs/goverbs/internal/driver"
)

// An AH is an address handle: a resolved [Path] that datagrams are sent along.
type AH struct {
	object object
	handle driver.AH
	lane   laneAddress
	path   Path
	pd     atomic.Pointer[PD] // nil once closed
}

// CreateAH resolves a path. On Ethernet that may ask the network for the next hop, which takes about a second to
// fail. It replaces ibv_create_ah.
func (pd *PD) CreateAH(path Path) (*AH, error) {
	d := pd.object.dev
	return produce(d, "create AH", func() (*AH, error) {
		if d.attr.IWARP {
			return nil, faultf(ErrNotSupported, "iWARP has no datagrams, and so no address handles")
		}
		resolved, source, err := d.resolve(path, sourceWish{})
		if err != nil {
			return nil, err
		}
		ah := &AH{path: pathOf(resolved)}
		if resolved.Global {
			ah.path.Source = source.Addr
		}
		if ah.handle, err = d.provider.CreateAH(pd.handle, resolved,
			driver.LinkLayer(d.links[resolved.Port-1].layer)); err != nil {
			return nil, d.explainCreate(explainPath(err, source, path.GID), rankAH)
		}
		ah.lane = laneAddressOf(ah.handle)
		ah.pd.Store(pd)
		ah.object = d.newObject(ah, rankAH)
		ah.object.adopt(&pd.object)
		return ah, nil
	}, &pd.object)
}

// Path returns the path, with all that was chosen for it filled in.
func (ah *AH) Path() Path { return ah.path }

// String names the handle by its peer.
func (ah *AH) String() string {
	if ah.path.GID.IsValid() {
		return fmt.Sprintf("%s AH to %s", ah.object.dev, ah.path.GID)
	}
	return fmt.Sprintf("%s AH to LID %d", ah.object.dev, ah.path.LID)
}

// Close destroys the handle. Let the requests that use it complete first: on
// rxe they would fail, and their QP with them.
func (ah *AH) Close() error { return ah.object.close() }

func (ah *AH) destroy() error {
	if err := destroyed(ah.handle.Destroy()); err != nil {
		return err
	}
	ah.pd.Store(nil)
	return nil
}

// A Dest is where [Batch.To] sends requests.
type Dest struct {
	AH    *AH    `json:"-"` // UD, SRD and DCInitiator
	QP    uint32 // the same three: the peer's QP number, or MulticastQP
	QKey  uint32 // UD and SRD: the peer's Q_Key
	DCKey uint64 // DCInitiator: the target's key
	SRQ   uint32 // XRCSend: the peer's SRQ.Number
}
