package uverbs

import (
	"cmp"
	"fmt"
	"sync/atomic"

	"github.com/goverbs/goverbs/internal/driver"
)

// An MWType says how a window is revoked.
type MWType uint8

const (
	// MWType1 serves every QP of its PD. Binding it again revokes the old
	// key, and binding it to an empty section revokes it altogether.
	MWType1 = MWType(driver.MWType1)

	// MWType2 serves only the QP that bound it, and must be invalidated, by
	// [Batch.Invalidate] or the peer's [Batch.SendInvalidate], before it is
	// bound again.
	MWType2 = MWType(driver.MWType2)
)

// An MW is a memory window: a key to part of an MR that can be granted and
// revoked by requests, without a system call. See [Batch.Bind]. rxe checks a
// window's key and rights but not its bounds.
//
// A window has 256 keys, which its binds take in turn, and a new window may get
// the keys of a closed one. So a revoked descriptor works again when its key
// recurs over the same addresses.
type MW struct {
	object object
	handle driver.MW
	kind   MWType
	key    atomic.Uint32      // the newest
	pd     atomic.Pointer[PD] // nil once closed
}

// AllocMW creates a window that is not bound. It replaces ibv_alloc_mw.
func (pd *PD) AllocMW(kind MWType) (*MW, error) {
	d := pd.object.dev
	return produce(d, "allocate MW", func() (*MW, error) {
		if err := cmp.Or(d.require(FeatureWindows),
			inRange("the MWType", int(kind), int(MWType1), int(MWType2))); err != nil {
			return nil, err
		}
		made, err := d.provider.AllocMW(pd.handle, driver.MWType(kind))
		if err != nil {
			return nil, d.explainCreate(err, rankMW)
		}
		mw := &MW{handle: made, kind: kind}
		mw.key.Store(made.RKey())
		mw.pd.Store(pd)
		mw.object = d.newObject(mw, rankMW)
		mw.object.adopt(&pd.object)
		return mw, nil
	}, &pd.object)
}

// String names the window.
func (mw *MW) String() string { return fmt.Sprintf("%s MW #%d", mw.object.dev, mw.object.cookie) }

// Close destroys the window, and so revokes its key.
func (mw *MW) Close() error { return mw.object.close() }

func (mw *MW) destroy() error {
	if err := destroyed(mw.handle.Destroy()); err != nil {
		return err
	}
	mw.pd.Store(nil)
	return nil
}

// A rebinding is what undoes a Bind whose batch is not posted.
type rebinding struct {
	mw  *MW
	key uint32
}

// Bind opens a section of an MR with [AccessBind] to peers, under a new key and with the given remote rights.
// The descriptor that it returns holds once the batch is committed, and a send in the same batch may carry it.
// If the bind completes with an error, or a reset discards it, close the window. It replaces ibv_wr_bind_mw.
func (b Batch) Bind(id uint64, mw *MW, section Local, access Access, flags Flags) Remote {
	r := b.request(id, driver.OpBind, flags)
	if r == nil {
		return Remote{}
	}
	s := b.sender
	if err := s.checkBind(mw, section, access); err != nil {
		s.refuse(r.Op, id, err)
		return Remote{}
	}
	// The low byte of a key is the owner's to choose.
	const tag = 0xff
	old := mw.key.Load()
	r.Bind = driver.BindSpec{Type: driver.MWType(mw.kind), OldKey: old, NewKey: old&^tag | (old+1)&tag,
		Access: driver.Access(access)}
	if section.length > 0 {
		sge := section.sge()
		r.Bind.Addr, r.Bind.Len, r.Bind.LocalKey = sge.Addr, uint64(section.length), sge.Key
	}
	s.rebindings, s.slowCommit = append(s.rebindings, rebinding{mw, old}), true
	mw.key.Store(r.Bind.NewKey)
	remote := Remote{r.Bind.Addr, section.length, RemoteKey(r.Bind.NewKey)}
	if access&AccessZeroBased != 0 {
		remote.addr = 0
	}
	s.postUnless(nil, r)
	return remote
}

func (s *sender) checkBind(mw *MW, section Local, access Access) error {
	if mw == nil {
		return faultf(ErrInvalid, "the MW is nil")
	}
	allowed, needs := accessRemote, AccessBind|access.complete()&AccessLocalWrite
	if mw.kind == MWType2 {
		allowed |= AccessZeroBased
	}
	switch owner := mw.pd.Load(); {
	case owner == nil:
		return mw.object.closedFault()
	case owner != s.pd:
		return foreign(mw.String(), owner, s.pd)
	case access&^allowed != 0:
		return faultf(ErrInvalid, "the access %s does not apply to a window of type %d", access&^allowed, mw.kind)
	case mw.kind == MWType2 && section.length == 0:
		return faultf(ErrInvalid, "a window of type 2 cannot be bound to an empty section; use Invalidate")
	}
	return section.check(s.pd, needs)
}

// Invalidate revokes the key of a window of type 2 that this QP bound. It replaces ibv_wr_local_inv.
func (b Batch) Invalidate(id uint64, key RemoteKey, flags Flags) {
	if r := b.request(id, driver.OpInvalidate, flags); r != nil {
		r.Imm = uint32(key)
		b.sender.postUnless(nil, r)
	}
}
