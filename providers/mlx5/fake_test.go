//go:build linux && (amd64 || arm64)

package mlx5

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/latch"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/internal/sys/kernel"
	"github.com/goverbs/goverbs/internal/wqe"
	"github.com/goverbs/goverbs/mmio"
)

const (
	firstQPNumber = 0x123
	cqNumber      = 0x44
	srqNumber     = 0x77
	firstUAR      = 0x20
	memoryStart   = 192 // of device memory, in its page
)

// A fakeKernel answers the commands that make queues, as mlx5_ib would.
type fakeKernel struct {
	context  abi.Mlx5AllocUcontextResp
	pageSize uint32
	uarsLeft int
	refuse   error  // the answer to every command, if set
	onResize func() // runs inside the resize command

	uars, qps uint32
	lastQP    abi.Mlx5CreateQP
	mappings  map[uint64][]byte // the last at each offset
}

func newFakeKernel() *fakeKernel {
	return &fakeKernel{
		context: abi.Mlx5AllocUcontextResp{
			BFRegSize: 512, CacheLineSize: 64, MaxSQDescSz: 1024, MaxRQDescSz: 512,
			MaxSendWQEBB: 1 << 15, MaxRecvWR: 1 << 15, MaxSRQRecvWR: 1 << 15,
			CQEVersion: abi.Mlx5CQEVersionV1, NumUARsPerPage: 1, EthMinInline: abi.Mlx5UserInlineModeL2,
			CompMask: abi.Mlx5AllocUcontextRespMaskCoreClockOffset, ClockInfoVersions: 1,
		},
		pageSize: 4096, uarsLeft: 100, mappings: map[uint64][]byte{},
	}
}

func (*fakeKernel) Nodes() ([]driver.Node, error)           { return nil, nil }
func (k *fakeKernel) Open(driver.Node) (kernel.File, error) { return k, nil }
func (*fakeKernel) Close() error                            { return nil }

func (k *fakeKernel) Mmap(offset int64, size int, _ kernel.Protection) ([]byte, error) {
	memory, err := kernel.MapAnonymous(size)
	k.mappings[uint64(offset)] = memory
	return memory, err
}

// A command is an encoded request, which holds its own buffers.
type command []byte

func (c command) attr(id uint16) *abi.Attr {
	header := view[abi.IoctlHdr](c, 0)
	for i := range int(header.NumAttrs) {
		if a := view[abi.Attr](c, len(kernel.Bytes(header))+i*len(kernel.Bytes(&abi.Attr{}))); a.AttrID == id {
			return a
		}
	}
	return nil
}

func buffer[T any](c command, id uint16) *T {
	return view[T](c, int(c.attr(id).Data-kernel.Address(c)))
}

func (k *fakeKernel) Ioctl(request []byte) error {
	if k.refuse != nil {
		return k.refuse
	}
	type method struct{ object, id uint16 }
	c, header := command(request), view[abi.IoctlHdr](request, 0)
	switch (method{header.ObjectID, header.MethodID}) {
	case method{abi.ObjectDevice, abi.MethodGetContext}:
		*buffer[abi.Mlx5AllocUcontextResp](c, abi.AttrUHWOut) = k.context
	case method{abi.Mlx5ObjectUAR, abi.Mlx5MethodUARObjAlloc}:
		if k.uarsLeft--; k.uarsLeft < 0 {
			return syscall.ENOMEM
		}
		*buffer[uint32](c, abi.Mlx5AttrUARObjAllocMmapLength) = k.pageSize
		*buffer[uint32](c, abi.Mlx5AttrUARObjAllocPageID) = firstUAR + k.uars
		*buffer[uint64](c, abi.Mlx5AttrUARObjAllocMmapOffset) = uint64(firstUAR + k.uars)
		k.uars += k.context.NumUARsPerPage
	case method{abi.ObjectCQ, abi.MethodCQCreate}:
		buffer[abi.Mlx5CreateCQResp](c, abi.AttrUHWOut).CQN = cqNumber
	case method{abi.ObjectSRQ, abi.MethodSRQCreate}:
		buffer[abi.Mlx5CreateSRQResp](c, abi.AttrUHWOut).SRQN = srqNumber
	case method{abi.ObjectQP, abi.MethodQPCreate}:
		k.lastQP = *buffer[abi.Mlx5CreateQP](c, abi.AttrUHWIn)
		*buffer[uint32](c, abi.AttrCreateQPRespQPNum) = firstQPNumber + k.qps
		k.qps++
	case method{abi.ObjectDM, abi.MethodDMAlloc}:
		*buffer[uint64](c, abi.Mlx5AttrAllocDMRespStartOffset) = memoryStart
		*buffer[uint16](c, abi.Mlx5AttrAllocDMRespPageIndex) = 0x102
	case method{abi.ObjectDevice, abi.MethodInvokeWrite}:
		if c.attr(abi.AttrWriteCmd).Data == abi.CmdResizeCQ {
			k.onResize()
		}
	}
	return nil
}

func (k *fakeKernel) open() (driver.Device, error) {
	defer kernel.Substitute(k)()
	return driver.Open(Provider(), driver.Node{Driver: driver.ID(abi.DriverMlx5)})
}

// A rig is a device with one CQ. The test plays the adapter.
type rig struct {
	testing.TB
	kernel   *fakeKernel
	device   *device
	cq       *cq
	produced uint32
}

func newRig(tb testing.TB, changes ...func(*fakeKernel)) *rig {
	tb.Helper()
	r := &rig{TB: tb, kernel: newFakeKernel()}
	for _, change := range changes {
		change(r.kernel)
	}
	d, err := r.kernel.open()
	require.NoError(tb, err)
	tb.Cleanup(func() { require.NoError(tb, d.Close()) })
	c, err := d.CreateCQ(driver.CQSpec{Depth: 63, Failed: func(driver.Completion) {}})
	require.NoError(tb, err)
	tb.Cleanup(c.Release)
	r.device, r.cq = d.(*device), c.(*cq)
	return r
}

func version0(k *fakeKernel) { k.context.CQEVersion = abi.Mlx5CQEVersionV0 }

func (r *rig) spec(t driver.QPType, c driver.QPCap) driver.QPSpec {
	return driver.QPSpec{Type: t, Cap: c, SendCQ: r.cq, RecvCQ: r.cq}
}

var usualCap = driver.QPCap{MaxSendWR: 8, MaxRecvWR: 8, MaxSendSGE: 4, MaxRecvSGE: 2, MaxInlineData: 300}

func (r *rig) qp(t driver.QPType) *qp { return r.create(r.spec(t, usualCap)) }

func (r *rig) create(s driver.QPSpec) *qp {
	r.Helper()
	created, err := r.device.CreateQP(s)
	require.NoError(r, err)
	q := created.(*qp)
	q.Attach()
	r.Cleanup(func() { discard(q) })
	return q
}

func discard(q *qp) {
	q.Detach()
	q.Release()
	if q.send != nil {
		q.send.Freer()()
	}
}

func (r *rig) srq(depth int, cq driver.CQ) *srq {
	r.Helper()
	created, err := r.device.CreateSRQ(driver.SRQSpec{Depth: depth, MaxSGE: 2, CQ: cq, Lock: new(latch.Lock)})
	require.NoError(r, err)
	r.Cleanup(created.Release)
	return created.(*srq)
}

// entryFor returns an entry that names q in the device's version.
func (r *rig) entryFor(q *qp, position uint16) abi.Mlx5CQE64 {
	e := abi.Mlx5CQE64{SopDropQPN: abi.ToBE32(q.Number()), WQECounter: abi.ToBE16(position)}
	if r.device.indexed() {
		e.SRQN = abi.ToBE32(uint32(q.key))
	}
	return e
}

// produce writes the next entry.
func (r *rig) produce(opcode uint8, e abi.Mlx5CQE64) {
	ring := &r.cq.ring
	e.OpOwn = opcode<<4 | uint8(r.produced/ring.entries%2)
	end := (r.produced%ring.entries + 1) * ring.stride
	*view[abi.Mlx5CQE64](r.cq.memory, int(end-64)) = e
	r.produced++
}

// poll takes all completions, into entries that hold leftovers.
func (r *rig) poll() []driver.Completion {
	r.Helper()
	cs := make([]driver.Completion, r.cq.Depth()+1)
	for i := range cs {
		cs[i] = driver.Completion{Len: 1, Imm: 1, SourceQP: 1, Vendor: 1, Status: 1, Flags: 0xff, FromSRQ: true,
			Timestamp: 1}
	}
	n, err := r.cq.Poll(cs)
	require.NoError(r, err)
	return cs[:n]
}

func ids(cs []driver.Completion) []uint64 {
	list := []uint64{}
	for _, c := range cs {
		list = append(list, c.ID)
	}
	return list
}

// words returns n big-endian words of a ring, wrapping around.
func words(r wqe.Ring, offset uint32, n int) []uint32 {
	list := make([]uint32, n)
	for i := range list {
		list[i] = wqe.At[abi.BE32](r, offset+4*uint32(i)).Get()
	}
	return list
}

// newest returns the position of the last WQE.
func newest(q *sendQueue) uint32 {
	return q.Head() - 1 - wqe.ExtraBlocks(q.At(q.Next()-1))
}

// firstHalves returns those of the first BlueFlame register.
func (r *rig) firstHalves() [2]*mmio.Block {
	page := r.kernel.mappings[firstUAR+1]
	return [2]*mmio.Block{view[mmio.Block](page, abi.Mlx5BFOffset),
		view[mmio.Block](page, abi.Mlx5BFOffset+int(r.kernel.context.BFRegSize)/2)}
}

func count(record *uint32) uint32 { return abi.BE32(*record).Get() }

var (
	local  = driver.SGE{Addr: 0x2_0000_0000, Len: 8, Key: 0x1a2b3c}
	remote = driver.Target{Addr: 0x1122334455667788, Key: 0xaabbccdd}
)

func ramp(n int) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(i)
	}
	return b
}

// transfer posts a request of one buffer.
func (q *sendQueue) transfer(id uint64, op driver.Op, flags driver.Flags, local driver.SGE, remote driver.Target) error {
	return q.Post(&driver.Request{ID: id, Op: op, Flags: flags, Local: []driver.SGE{local}, Len: local.Len,
		Remote: remote})
}

// inline posts a request that carries its data.
func (q *sendQueue) inline(id uint64, op driver.Op, data []byte, flags driver.Flags) error {
	return q.Post(&driver.Request{ID: id, Op: op, Flags: flags, Inline: data, Len: uint32(len(data))})
}
