//go:build linux && (amd64 || arm64)

package mlx5

import (
	"errors"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/internal/sys/kernel"
	"github.com/goverbs/goverbs/internal/wqe"
	"github.com/goverbs/goverbs/mmio"
)

func TestOpenRefusesAndMapsNothing(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*fakeKernel)
		want   error
	}{
		"static UARs":  {func(k *fakeKernel) { k.context.TotBFRegs = 16 }, errors.ErrUnsupported},
		"later CQEs":   {func(k *fakeKernel) { k.context.CQEVersion = 2 }, errors.ErrUnsupported},
		"no UAR":       {func(k *fakeKernel) { k.uarsLeft = 0 }, syscall.ENOMEM},
		"driver fails": {func(k *fakeKernel) { k.refuse = syscall.EAGAIN }, syscall.EAGAIN},
	} {
		k := newFakeKernel()
		c.change(k)
		_, err := k.open()
		require.ErrorIs(t, err, c.want, name)
		assert.Empty(t, k.mappings, name)
	}
	t.Setenv("MLX5_CQE_SIZE", "96")
	_, err := newFakeKernel().open()
	assert.ErrorContains(t, err, `MLX5_CQE_SIZE is "96"`)
}

func TestRawPacketsNeedEthernetAndIndexes(t *testing.T) {
	inline := func(mode uint8) func(*fakeKernel) { return func(k *fakeKernel) { k.context.EthMinInline = mode } }
	for name, c := range map[string]struct {
		change func(*fakeKernel)
		raw    bool
		header int
	}{
		"InfiniBand":  {inline(abi.Mlx5UserInlineModeNa), false, 0},
		"version 0":   {version0, false, 0},
		"no header":   {inline(abi.Mlx5UserInlineModeNone), true, 0},
		"link header": {inline(abi.Mlx5UserInlineModeL2), true, 18},
	} {
		info := newRig(t, c.change).device.Info()
		assert.Equal(t, c.raw, info.Features&driver.FeatureRawPacket != 0, name)
		assert.Equal(t, c.header, info.MinRawHeader, name)
	}
}

func TestEveryTransportTakesMaxInline(t *testing.T) {
	for _, size := range []uint16{512, 1024, 2048} {
		r := newRig(t, func(k *fakeKernel) { k.context.MaxSQDescSz = size })
		most := r.device.Info().MaxInline
		for _, kind := range []driver.QPType{driver.RC, driver.UC, driver.UD, driver.XRCSend, driver.DCInitiator,
			driver.RawPacket} {
			q := r.create(r.spec(kind, driver.QPCap{MaxSendWR: 1, MaxInlineData: uint32(most)})).send
			require.NoError(t, q.inline(1, driver.OpSend, ramp(most), 0))
			assert.Equal(t, q.Head(), (q.Ring.Block(0)[0].Segments()+3)/4, "the count of segments fits its field")
		}
	}
}

func TestSizesAboveTheLimitAreNamed(t *testing.T) {
	r := newRig(t)
	for text, c := range map[string]driver.QPCap{
		"8193 is above the device's limit of 8192":   {MaxSendWR: 8193, MaxSendSGE: 1},
		"1040 is above the device's limit of 1024":   {MaxSendWR: 1, MaxInlineData: 829},
		"33 is above the device's limit of 32":       {MaxRecvWR: 1, MaxRecvSGE: 33},
		"32769 is above the device's limit of 32768": {MaxRecvWR: 32769},
	} {
		_, err := r.device.CreateQP(r.spec(driver.RC, c))
		require.ErrorIs(t, err, driver.ErrInvalid)
		assert.ErrorContains(t, err, text)
	}
	_, err := r.device.CreateSRQ(driver.SRQSpec{Depth: 32768})
	require.ErrorContains(t, err, "limit of 32767")
	_, err = r.device.CreateCQ(driver.CQSpec{Depth: 1 << 24})
	assert.ErrorIs(t, err, driver.ErrInvalid)
}

func TestFailedCreationGivesEverythingBack(t *testing.T) {
	r := newRig(t)
	first := r.qp(driver.RC)
	records := len(r.device.records.free)
	r.kernel.refuse = syscall.ENOMEM
	_, qpErr := r.device.CreateQP(r.spec(driver.RC, usualCap))
	_, cqErr := r.device.CreateCQ(driver.CQSpec{Depth: 1})
	_, srqErr := r.device.CreateSRQ(driver.SRQSpec{Depth: 1, CQ: r.cq})
	assert.Equal(t, []error{syscall.ENOMEM, syscall.ENOMEM, syscall.ENOMEM}, []error{qpErr, cqErr, srqErr})
	assert.Len(t, r.device.records.free, records)
	r.kernel.refuse = nil
	second := r.qp(driver.RC)
	assert.Equal(t, first.key+1, second.key)
	assert.Same(t, r.device.uars.own[1], second.register)
}

func TestRegistersAreOwnedThenShared(t *testing.T) {
	r := newRig(t)
	users := map[*register]int{}
	const qps = ownRegisters + 20*sharedRegisters
	for range qps {
		q := r.qp(driver.RC)
		users[q.register]++
		require.Equal(t, q.register.page, r.kernel.lastQP.BFRegIndex)
		require.Zero(t, r.kernel.lastQP.Flags&abi.Mlx5QPFlagScatterCQE)
	}
	require.Len(t, users, ownRegisters+sharedRegisters)
	for register, n := range users {
		assert.Equal(t, map[bool]int{true: 1, false: 20}[register.Private()], n)
	}
	assert.Len(t, r.device.records.pages, qps*64/os.Getpagesize()+1)
}

func TestRegistersWhenPagesRunOut(t *testing.T) {
	for pages, blueFlames := range map[int]int{1: 0, 2: 2, 4: 8} {
		r := newRig(t, func(k *fakeKernel) { k.uarsLeft = pages })
		for i := range 8 {
			register := r.qp(driver.RC).register
			require.Equal(t, i >= blueFlames, register == &r.device.uars.plain, "QP %d with %d pages", i, pages)
			require.True(t, register.users <= 1 || !register.Private())
		}
	}
}

func TestEveryQPThatAsksHasARegisterOfItsOwn(t *testing.T) {
	r := newRig(t, func(k *fakeKernel) { k.uarsLeft = 21 })
	spec := r.spec(driver.RC, usualCap)
	spec.OwnDoorbell = true
	for range 20 * registersPerUAR {
		register := r.create(spec).register
		require.True(t, register.Private() && register.users == 1)
	}
	_, err := r.device.CreateQP(spec)
	assert.ErrorContains(t, err, "no doorbell page to spare")
}

func TestSeveralUARsOnALargePage(t *testing.T) {
	r := newRig(t, func(k *fakeKernel) { k.pageSize, k.context.NumUARsPerPage = 64<<10, 16 })
	for i := range uint32(32) {
		q := r.qp(driver.RC)
		require.Equal(t, firstUAR+16+i/2, q.register.page)
		write(t, q.send, 1, 0)
		require.NoError(t, q.send.Commit())
		require.Equal(t, q.send.Ring.Blocks()[0],
			*view[mmio.Block](r.kernel.mappings[firstUAR+16], int(i/2*4096+0x800+i%2*512)))
	}
}

func TestAddressVectors(t *testing.T) {
	mac := [6]byte{2, 3, 4, 5, 6, 7}
	path := driver.Path{LID: 0x1234, SL: 5, PathBits: 3, StaticRate: 3, SourceIndex: 2, FlowLabel: 0xabcde,
		HopLimit: 64, TrafficClass: 0x28}
	encode := func(link driver.LinkLayer) []uint32 {
		v := addressVector(path, link, mac)
		return words(wqe.RingOf(append(kernel.Bytes(&v), make([]byte, 16)...)), 12, 6)
	}
	assert.Equal(t, []uint32{0x85031234, 0, 0, 0, 0, 0}, encode(driver.LinkInfiniBand))
	path.Global, path.GID[0] = true, 0xfe
	assert.Equal(t, []uint32{0x85031234, 0, 0, 0x2840, 0x402abcde, 0xfe000000}, encode(driver.LinkInfiniBand))
	path.SourceType = driver.GIDRoCEv1
	assert.Equal(t, []uint32{0x8a000000, 0, 0x02030405, 0x06072840, 0x002abcde, 0xfe000000},
		encode(driver.LinkEthernet))
	path.SourceType = driver.GIDRoCEv2
	assert.Equal(t, uint32(0x8a00fcf4), encode(driver.LinkEthernet)[0])

	ports := map[uint16]bool{}
	for range 100 {
		port := sourcePort(0)
		require.GreaterOrEqual(t, port, uint16(49152))
		ports[port] = true
	}
	assert.Greater(t, len(ports), 50)
}

func TestDeviceMemoryAtEveryAlignment(t *testing.T) {
	const size = 600
	r := newRig(t)
	m, err := r.device.AllocMemory(size)
	require.NoError(t, err)
	defer m.Release()
	page := r.kernel.mappings[0x10802*uint64(os.Getpagesize())]
	for offset := range 9 {
		for _, n := range []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 253, 254, 255, 256, 257, 512, size - offset} {
			copy(page, ramp(memoryStart+size+wordSize))
			want, data := slices.Clone(page), ramp(n)
			copy(want[memoryStart+offset:], data)
			m.Write(data, offset)
			require.Equal(t, want, page)
			got := make([]byte, n)
			m.Read(got, offset)
			require.Equal(t, data, got)
		}
	}
}

func TestClock(t *testing.T) {
	d := newRig(t).device
	*d.timer = [2]uint32{uint32(abi.ToBE32(7)), uint32(abi.ToBE32(9))}
	ticks, err := d.Ticks()
	require.NoError(t, err)
	assert.Equal(t, uint64(7<<32|9), ticks)

	// 6.5 ns a tick, and the count is about to wrap.
	const wrap, now = 1 << 41, 1_700_000_000_000_000_000
	*d.rate = abi.Mlx5ClockInfo{Nsec: now, Cycles: wrap - 10, Mult: 13 << 27, Shift: 28, Mask: wrap - 1}
	for ahead, want := range map[int64]int64{0: 0, 2: 13, -2: -13, 20: 130, 1 << 39: 13 << 38, -1 << 39: -13 << 38} {
		got, err := d.Time(uint64(5*wrap - 10 + ahead))
		require.NoError(t, err)
		assert.Equal(t, time.Unix(0, now+want), got, "%d ticks ahead", ahead)
	}

	d = newRig(t, func(k *fakeKernel) { k.context.CompMask, k.context.ClockInfoVersions = 0, 0 }).device
	_, err = d.Ticks()
	require.ErrorIs(t, err, errors.ErrUnsupported)
	_, err = d.Time(0)
	assert.ErrorIs(t, err, errors.ErrUnsupported)
}
