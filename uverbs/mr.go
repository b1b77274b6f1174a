package uverbs

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/goverbs/goverbs/internal/driver"
)

// An MR is a memory region: registered memory, with an lkey and an rkey. The memory stays where it is, and is kept from
// the garbage collector, until the MR is closed.
type MR struct {
	object  object
	handle  driver.MR
	current atomic.Pointer[registration]
	ended   chan struct{} // closed by Close
	fresh   bool          // it was made with FreshIOVA

	mu      sync.Mutex // excludes two Reregister calls, and Clear from Close
	mapping []byte     // to unmap once the registration has ended

	unmapping sync.RWMutex // excludes Local.appendTo and scatter
}

// A registration is an MR between two changes. Only pd ever changes, so the
// data path reads it without a lock.
type registration struct {
	pd     atomic.Pointer[PD] // nil once it has ended
	addr   uint64
	size   int
	lkey   uint32
	access Access
	rkey   RemoteKey
	bytes  []byte // nil for memory that the CPU cannot address

	unmapping *sync.RWMutex // the MR's
	pinned    uint64        // bytes
}

// An MRConfig describes memory to register: the caller's Buffer, or Size bytes
// that the MR owns.
type MRConfig struct {
	Buffer []byte
	Size   int
	Access Access

	// Placement says where owned memory comes from.
	Placement Placement

	// IOVA is the address that peers use for the first byte, in place of its
	// real one. With Buffer, both must have the same offset in their page.
	IOVA Optional[uint64]

	// FreshIOVA gives the MR an address that no other MR gets, so that after
	// Close a peer's old [Remote] reaches no later MR. Without it, that can
	// happen: mlx5 hands a closed MR's key out again at once, and memory is
	// reused. It excludes IOVA, and on rxe AccessOnDemand. siw has no IOVAs;
	// there every key has 32 random bits, which serves the same end.
	FreshIOVA bool
}

// Alloc returns size zeroed bytes on the Go heap, registered. For hundreds of
// MiB, or a size that a peer chose, use [PD.CreateMR] with [OffHeap]: the heap
// grows by as much again before the next collection, and when Go cannot get
// the memory it ends the process, where OffHeap returns an error.
func (pd *PD) Alloc(size int, access Access) (*MR, error) {
	return pd.CreateMR(MRConfig{Size: size, Access: access})
}

// AllocCopy is Alloc for a copy of data.
func (pd *PD) AllocCopy(data []byte, access Access) (*MR, error) {
	mr, err := pd.Alloc(len(data), access)
	if err == nil {
		copy(mr.Bytes(), data)
	}
	return mr, err
}

// Register registers the caller's memory, which stays the caller's and is not touched. Memory that is not Go's
// must stay mapped until the MR is closed. It replaces ibv_reg_mr.
func (pd *PD) Register(buf []byte, access Access) (*MR, error) {
	return pd.CreateMR(MRConfig{Buffer: buf, Access: access})
}

// CreateMR is Alloc or Register with all options. It replaces ibv_reg_mr_iova2.
func (pd *PD) CreateMR(cfg MRConfig) (*MR, error) {
	d := pd.object.dev
	return produce(d, "register memory", func() (*MR, error) {
		if err := d.checkAccess(cfg.Access, accessOfMR); err != nil {
			return nil, err
		}
		buf, mapping, err := cfg.memory(d.host.system())
		if err != nil {
			return nil, err
		}
		spec := pd.specFor(buf, cfg.Access)
		spec.IOVA = cfg.IOVA.Or(spec.IOVA)
		if cfg.FreshIOVA && !d.traits.FixedAddress {
			spec.IOVA = freshIOVAs.take(spec.Start, spec.Length)
		}
		if err := d.checkIOVA(spec.IOVA, spec.Start, cfg.Access); err != nil {
			d.host.system().Unmap(mapping)
			return nil, err
		}
		registered, err := d.provider.RegisterMR(spec)
		if err != nil {
			err = d.explainCreate(d.explainRegister(d.explainOrdering(err, spec), spec), rankMR)
			d.host.system().Unmap(mapping)
			return nil, err
		}
		mr := pd.newMR(registered, spec)
		mr.mapping, mr.fresh = mapping, cfg.FreshIOVA
		mr.object.adopt(&pd.object)
		return mr, nil
	}, &pd.object)
}

func (pd *PD) specFor(buf []byte, access Access) driver.MRSpec {
	start := addressOf(buf)
	return driver.MRSpec{
		PD: pd.handle, Start: start, Length: uint64(len(buf)), Memory: buf,
		IOVA: start, Access: driver.Access(access.complete()),
	}
}

func (pd *PD) newMR(registered driver.MR, spec driver.MRSpec) *MR {
	mr := &MR{handle: registered, ended: make(chan struct{})}
	mr.object = pd.object.dev.newObject(mr, rankMR)
	mr.become(pd, spec)
	return mr
}

// become starts a new registration, which ends the one before.
func (mr *MR) become(pd *PD, spec driver.MRSpec) {
	lkey, rkey := mr.handle.Keys()
	r := &registration{
		addr: spec.IOVA, size: int(spec.Length), access: Access(spec.Access),
		lkey: lkey, rkey: RemoteKey(rkey), bytes: spec.Memory,
	}
	r.unmapping, r.pinned = &mr.unmapping, pinnedBy(spec)
	if spec.Memory != nil {
		r.access |= accessHost
	}
	if r.access&pd.object.dev.sinkAccess() != 0 {
		r.access |= accessSink
	}
	r.pd.Store(pd)
	if old := mr.current.Swap(r); old != nil {
		mr.end(old)
	}
	mr.object.dev.registrations.add(r)
}

// end keeps the data path, and this package's own copies, away from a registration's memory.
func (mr *MR) end(r *registration) {
	mr.object.dev.registrations.remove(r)
	mr.unmapping.Lock()
	defer mr.unmapping.Unlock()
	r.pd.Store(nil)
}

// Bytes returns the memory. It is nil after Close, and for device memory and
// dma-bufs.
func (mr *MR) Bytes() []byte { return mr.Local().Bytes() }

// Len returns the size in bytes.
func (mr *MR) Len() int { return mr.current.Load().size }

// PD returns the MR's protection domain, or nil after Close.
func (mr *MR) PD() *PD { return mr.current.Load().pd.Load() }

// LKey returns the lkey, for code that builds work requests elsewhere, as on a GPU. [Remote.Key] is the rkey.
func (mr *MR) LKey() uint32 { return mr.current.Load().lkey }

// Access returns the rights, with those that were implied.
func (mr *MR) Access() Access { return mr.current.Load().access &^ accessMarks }

// Clear zeroes what Bytes returns.
func (mr *MR) Clear() {
	mr.mu.Lock()
	defer mr.mu.Unlock()
	clear(mr.Bytes())
}

// Local returns all of the memory, for a request.
func (mr *MR) Local() Local {
	r := mr.current.Load()
	return Local{r, 0, r.size}
}

// Section returns length bytes from offset, for a request. A section out of
// range is an error when it is posted.
func (mr *MR) Section(offset, length int) Local { return Local{mr.current.Load(), offset, length} }

// Remote returns the descriptor by which a peer reaches the memory.
func (mr *MR) Remote() Remote { return mr.Local().Remote() }

// String names the MR by its size and local key.
func (mr *MR) String() string {
	r := mr.current.Load()
	return fmt.Sprintf("%s MR %#x (%d bytes)", mr.object.dev, r.lkey, r.size)
}

// An MRChange lists what Reregister changes. What is absent stays.
type MRChange struct {
	Access Optional[Access]
	PD     *PD    `json:"-"`
	Buffer []byte // only in place of memory on the Go heap or of the caller's
}

// Reregister changes a registration in place. Sections from before are void. Keys may change, so give peers a
// new descriptor; they may also stay, so an old descriptor is not revoked, and has the new rights. A new Buffer
// of an MR with FreshIOVA gets a fresh address too. rxe cannot change the buffer. It replaces ibv_rereg_mr.
func (mr *MR) Reregister(change MRChange) error {
	d := mr.object.dev
	objects := []*object{&mr.object}
	if change.PD != nil {
		objects = append(objects, &change.PD.object)
	}
	return failure("re-register", mr, d.using(func() error { return mr.reregister(change) }, objects...))
}

func (mr *MR) reregister(change MRChange) error {
	mr.mu.Lock()
	defer mr.mu.Unlock()
	d, old := mr.object.dev, mr.current.Load()
	access := change.Access.Or(old.access &^ accessMarks)
	if err := cmp.Or(d.require(FeatureReregister), d.checkAccess(access, accessOfMR),
		change.check(old, mr.mapping != nil)); err != nil {
		return err
	}
	pd, buf := cmp.Or(change.PD, old.pd.Load()), old.bytes
	if change.Buffer != nil {
		buf = change.Buffer
	}
	spec := pd.specFor(buf, access)
	if change.Buffer == nil {
		spec.IOVA = old.addr
	} else if mr.fresh {
		spec.IOVA = freshIOVAs.take(spec.Start, spec.Length)
	}
	err := mr.handle.Reregister(change.parts(), spec)
	if errors.Is(err, syscall.EACCES) {
		return explainf(ErrNotSupported, err,
			"the memory was pinned read-only, and cannot gain a right to write; register it anew")
	}
	if err != nil {
		return d.explainRegister(err, spec)
	}
	mr.become(pd, spec)
	d.mu.Lock()
	defer d.mu.Unlock()
	mr.object.setParents([]*object{&pd.object})
	return nil
}

func (c MRChange) check(old *registration, mapped bool) error {
	switch {
	case c.parts() == 0:
		return faultf(ErrInvalid, "the MRChange changes nothing")
	case old.bytes == nil:
		return faultf(ErrNotSupported, "device memory, dma-bufs and raw addresses cannot be re-registered")
	case c.Buffer != nil && len(c.Buffer) == 0:
		return errEmptyMemory
	case c.Buffer != nil && mapped:
		return faultf(ErrInvalid, "the MR owns memory off the heap, which a Buffer cannot replace")
	}
	return nil
}

func (c MRChange) parts() (parts driver.MRChanges) {
	if c.Access.present {
		parts |= driver.ChangeAccess
	}
	if c.PD != nil {
		parts |= driver.ChangePD
	}
	if c.Buffer != nil {
		parts |= driver.ChangeMemory
	}
	return parts
}

// Prefetch faults in a range of an MR with [AccessOnDemand], so that the first transfer need not. The pages are
// writable if the MR is. It replaces ibv_advise_mr.
func (mr *MR) Prefetch(offset, length int) error {
	const step = 1 << 30
	return mr.object.do("prefetch", func() error {
		mr.mu.Lock()
		defer mr.mu.Unlock()
		d, section := mr.object.dev, mr.Section(offset, length)
		r, pd := section.reg, section.reg.pd.Load()
		if err := cmp.Or(d.require(FeatureOnDemand), section.check(pd, AccessOnDemand)); err != nil || length == 0 {
			return err
		}
		var ranges []driver.SGE
		for done := 0; done < length; done += step {
			ranges = append(ranges, driver.SGE{
				Addr: r.addr + uint64(offset+done), Len: uint32(min(step, length-done)), Key: r.lkey,
			})
		}
		return mr.handle.Prefetch(pd.handle, r.access&AccessLocalWrite != 0, ranges)
	})
}

// Close ends the registration, and only then frees owned memory. A request that still uses the memory fails.
// Slices of memory off the heap must not be used afterwards. A later MR may get the same key and address, and
// with them a peer's late requests, unless this one had [MRConfig.FreshIOVA]. It replaces ibv_dereg_mr.
//
// While a window is bound to the MR, rxe refuses with [ErrBusy]. mlx5 closes
// the MR, and the window then denies all access.
func (mr *MR) Close() error { return mr.object.close() }

func (mr *MR) destroy() error {
	mr.mu.Lock()
	defer mr.mu.Unlock()
	r := mr.current.Load()
	err := destroyed(mr.handle.Destroy())
	if errors.Is(err, syscall.EINVAL) && r.access&AccessBind != 0 {
		return explainf(ErrBusy, err, "a memory window is bound to it; invalidate or close the window first")
	}
	if err != nil {
		return err
	}
	mr.end(r)
	// A closed MR does not keep the memory from the garbage collector.
	mr.current.Store(&registration{addr: r.addr, size: r.size, lkey: r.lkey, rkey: r.rkey, access: r.access})
	mr.object.dev.host.system().Unmap(mr.mapping)
	mr.mapping = nil
	close(mr.ended)
	return nil
}
