package dma

import (
	"iter"
	"slices"
)

// blockSize is the grain at which claims are indexed.
const blockSize = 16 << 10

// A span is a range of addresses.
type span struct{ start, end uintptr }

func spanOf(b []byte) span { return span{Address(b), Address(b) + uintptr(len(b))} }

func (s span) overlaps(other span) bool { return s.start < other.end && other.start < s.end }

func (s span) covers(other span) bool { return s.start <= other.start && other.end <= s.end }

// blocks yields each block that the span touches, and the part that lies in it.
func (s span) blocks() iter.Seq2[uintptr, span] {
	return func(yield func(uintptr, span) bool) {
		for at := s.start; at < s.end; {
			block := at / blockSize
			part := span{at, at + min(s.end-at, blockSize-at%blockSize)}
			if !yield(block, part) {
				return
			}
			at = part.end
		}
	}
}

// A Claim is the device's hold on the buffers of one request. It is nil without the race detector.
type Claim struct {
	buffers List
	shown   chan struct{}
}

// A holding is a claim's part of one block.
type holding struct {
	span
	claim *Claim
}

// Claim tells the race detector that the device reads or fills the buffers, at some time between now and Settle.
//
// Requests may share memory, as when several discard their results in one place. A claim therefore follows those that
// it overlaps, so that the device is never reported as racing with itself.
func (e *Engine) Claim(buffers List, fills bool) *Claim {
	if !Watched || len(buffers) == 0 {
		return nil
	}
	if e.blocks == nil {
		e.blocks = map[uintptr][]holding{}
	}
	c := &Claim{slices.Clone(buffers), make(chan struct{})}
	var earlier []*Claim
	for _, b := range buffers {
		for block, part := range spanOf(b).blocks() {
			kept := slices.DeleteFunc(e.blocks[block], func(h holding) bool {
				if h.claim != c && h.overlaps(part) && !slices.Contains(earlier, h.claim) {
					earlier = append(earlier, h.claim)
				}
				return part.covers(h.span)
			})
			e.blocks[block] = append(kept, holding{part, c})
		}
	}
	if fills {
		go deviceFillsBufferUntilItsCompletionIsPolled(c, earlier)
	} else {
		go deviceReadsBufferUntilItsCompletionIsPolled(c, earlier)
	}
	return c
}

// The names of these two are what a report of a race shows, and inlined they would be missing there.

//go:noinline
func deviceFillsBufferUntilItsCompletionIsPolled(c *Claim, earlier []*Claim) {
	c.show(earlier, showWrite)
}

//go:noinline
func deviceReadsBufferUntilItsCompletionIsPolled(c *Claim, earlier []*Claim) {
	c.show(earlier, showRead)
}

// show must be a call of its own, since the detector learns a function's name from the calls that it makes.
//
//go:noinline
func (c *Claim) show(earlier []*Claim, access func([]byte)) {
	for _, other := range earlier {
		<-other.shown
	}
	for _, b := range c.buffers {
		access(b)
	}
	close(c.shown)
}

// Settle gives the buffers of a claim, which may be nil, back to the caller.
func (e *Engine) Settle(c *Claim) {
	if c == nil {
		return
	}
	<-c.shown
	for _, b := range c.buffers {
		for block := range spanOf(b).blocks() {
			e.drop(block, func(h holding) bool { return h.claim == c })
		}
	}
}

// SettleAll gives memory back to the caller, whoever has claimed it.
func (e *Engine) SettleAll(memory []byte) {
	if len(e.blocks) == 0 {
		return
	}
	for block, part := range spanOf(memory).blocks() {
		e.drop(block, func(h holding) bool {
			if h.overlaps(part) {
				<-h.claim.shown
			}
			return h.overlaps(part)
		})
	}
}

func (e *Engine) drop(block uintptr, gone func(holding) bool) {
	if kept := slices.DeleteFunc(e.blocks[block], gone); len(kept) > 0 {
		e.blocks[block] = kept
	} else {
		delete(e.blocks, block)
	}
}
