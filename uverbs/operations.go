package uverbs

import (
	"math"

	"github.com/goverbs/goverbs/internal/inline"

	"github.com/goverbs/goverbs/internal/driver"
)

// The function literals in this file are for the compiler: see fastpath.go.

// anywhere stands for the peer's receive buffer, whose size is not known.
const anywhere = math.MaxInt

// Send sends the buffers as one message, into the peer's oldest receive. It replaces ibv_wr_send.
func (b Batch) Send(id uint64, flags Flags, bufs ...Local) {
	inline.Call(func() { b.transfer(id, driver.OpSend, flags, Remote{length: anywhere}, 0, bufs) })
}

// Write copies the buffers to the start of to. The peer is not told. It replaces ibv_wr_rdma_write.
func (b Batch) Write(id uint64, to Remote, flags Flags, bufs ...Local) {
	inline.Call(func() { b.transfer(id, driver.OpWrite, flags, to, 0, bufs) })
}

// Read fills the buffers from the start of from. The peer is not told. It replaces ibv_wr_rdma_read.
func (b Batch) Read(id uint64, from Remote, flags Flags, bufs ...Local) {
	inline.Call(func() { b.transfer(id, driver.OpRead, flags, from, 0, bufs) })
}

// SendInline is Send for up to [QPConfig.MaxInline] bytes that need not be registered. They are copied into the
// work request, and free when this returns. It replaces ibv_wr_set_inline_data.
func (b Batch) SendInline(id uint64, flags Flags, data ...[]byte) {
	inline.Call(func() { b.carry(id, driver.OpSend, flags, Remote{length: anywhere}, 0, data) })
}

// WriteInline is Write for inline data, as in SendInline.
func (b Batch) WriteInline(id uint64, to Remote, flags Flags, data ...[]byte) {
	inline.Call(func() { b.carry(id, driver.OpWrite, flags, to, 0, data) })
}

// SendImm is Send with 32 bits that arrive in the peer's completion. It replaces ibv_wr_send_imm.
func (b Batch) SendImm(id uint64, imm uint32, flags Flags, bufs ...Local) {
	inline.Call(func() { b.transfer(id, driver.OpSendImm, flags, Remote{length: anywhere}, imm, bufs) })
}

// SendInvalidate is Send that also revokes the key of a window of type 2 at the peer. It replaces
// ibv_wr_send_inv.
func (b Batch) SendInvalidate(id uint64, key RemoteKey, flags Flags, bufs ...Local) {
	inline.Call(func() { b.transfer(id, driver.OpSendInvalidate, flags, Remote{length: anywhere}, uint32(key), bufs) })
}

// WriteImm is Write that then uses up one of the peer's receives, whose completion carries imm. It replaces
// ibv_wr_rdma_write_imm.
func (b Batch) WriteImm(id uint64, to Remote, imm uint32, flags Flags, bufs ...Local) {
	inline.Call(func() { b.transfer(id, driver.OpWriteImm, flags, to, imm, bufs) })
}

// SendImmInline is SendImm for inline data.
func (b Batch) SendImmInline(id uint64, imm uint32, flags Flags, data ...[]byte) {
	inline.Call(func() { b.carry(id, driver.OpSendImm, flags, Remote{length: anywhere}, imm, data) })
}

// WriteImmInline is WriteImm for inline data.
func (b Batch) WriteImmInline(id uint64, to Remote, imm uint32, flags Flags, data ...[]byte) {
	inline.Call(func() { b.carry(id, driver.OpWriteImm, flags, to, imm, data) })
}

// FetchAdd adds to the 8 aligned bytes at the start of at, and stores their former value in the 8 bytes of
// result. Both are in the hosts' byte order. It replaces ibv_wr_atomic_fetch_add.
func (b Batch) FetchAdd(id uint64, at Remote, add uint64, flags Flags, result Local) {
	inline.Call(func() { b.atomic(id, driver.OpFetchAdd, flags, at, add, 0, result) })
}

// CompareSwap sets the 8 aligned bytes at the start of at to swap if they equal expect, and either way stores
// their former value in the 8 bytes of result. It replaces ibv_wr_atomic_cmp_swp.
func (b Batch) CompareSwap(id uint64, at Remote, expect, swap uint64, flags Flags, result Local) {
	inline.Call(func() { b.atomic(id, driver.OpCompareSwap, flags, at, expect, swap, result) })
}

// AtomicWrite stores value in the 8 aligned bytes at the start of at, so that no reader sees a part of it. It
// replaces ibv_wr_atomic_write.
func (b Batch) AtomicWrite(id uint64, at Remote, value uint64, flags Flags) {
	if r := b.request(id, driver.OpAtomicWrite, flags); r != nil {
		r.Remote, r.Operand, r.Len = at.target(), value, atomicSize
		b.sender.postUnless(checkAtomic(at), r)
	}
}

// FlushOptions say how far [Batch.Flush] pushes data, and how much.
type FlushOptions struct {
	Persistent bool // until it survives a power failure, not only until all can see it
	WholeMR    bool // the whole registration, not only the range
}

// Flush completes once the QP's earlier writes to the range have settled in the peer's memory. It replaces
// ibv_wr_flush.
func (b Batch) Flush(id uint64, at Remote, opts FlushOptions, flags Flags) {
	if r := b.request(id, driver.OpFlush, flags); r != nil {
		if most := b.sender.maxLen[driver.OpFlush]; opts.WholeMR && at.length > most {
			at.length = most // only the key counts
		}
		r.Remote, r.Flush, r.Len = at.target(), driver.FlushSpec(opts), uint32(at.length)
		b.sender.postUnless(b.sender.checkLength(r.Op, at.Len(), at), r)
	}
}

// SendTSO has the device cut the payload into TCP segments of mss bytes, and send each behind a copy of header
// with lengths, sequence number and checksums put right. The header, from Ethernet to TCP, need not be
// registered. It replaces ibv_wr_send_tso.
func (b Batch) SendTSO(id uint64, header []byte, mss int, flags Flags, payload ...Local) {
	r := b.request(id, driver.OpSendTSO, flags|Checksum)
	if r == nil {
		return
	}
	s := b.sender
	err := s.checkTSO(len(header), mss)
	if err == nil {
		r.Header, r.MSS = s.bytes[:copy(s.bytes, header)], uint16(mss)
		err = s.setBuffers(r, Remote{length: anywhere}, payload)
	}
	s.postUnless(err, r)
}
