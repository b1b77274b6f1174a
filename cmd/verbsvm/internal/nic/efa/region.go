package efa

import "github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/kit"

// The bits of a region's permissions are those of these rights.
const permissionBits = kit.LocalWrite | kit.RemoteWrite | kit.RemoteRead

// A key is 24 bits: a generation above the region's number. The remote key differs from the
// local one, so that a provider cannot pass by mixing them up.
const (
	keyNumberBits = 16
	remoteKeyFlip = 1 << 23
)

const (
	inlinePages    = 4
	pageShiftMask  = 0x1f
	chunkLinkSize  = 12
	pointerSize    = 8
	chunkPointers  = (pageSize - chunkLinkSize) / pointerSize
	pointersInPage = pageSize / pointerSize
)

// bufferLink points to a list in guest memory.
type bufferLink struct {
	length uint64
	addr   uint64
}

func parseLink(b []byte) bufferLink { return bufferLink{uint64(le.Uint32(b)), le.Uint64(b[4:])} }

func (d *Device) registerMR(c command) answer {
	args := arguments[struct {
		PD, _       uint16
		Pages       [inlinePages * pointerSize]byte
		Length      uint64
		Flags       uint8
		Permissions kit.Rights
		_           [6]byte
		Start       uint64
	}](c)
	r := &kit.Region{PD: uint32(args.PD), Start: args.Start, Length: args.Length}
	r.Rights = args.Permissions & permissionBits
	r.PageSize = 1 << (args.Flags & pageShiftMask)
	r.Skip = r.Start % r.PageSize
	switch {
	case c.flags()&commandBufferChains != 0:
		r.Pages = d.chainedPages(parseLink(args.Pages[:]))
	case c.flags()&commandHasBuffer != 0:
		link := parseLink(args.Pages[:])
		r.Pages = appendPointers(nil, d.bus.Memory(link.addr, link.length))
	default:
		r.Pages = appendPointers(nil, args.Pages[:])
	}
	if !d.pds.Has(r.PD) || r.PageSize&pageSizes == 0 || !r.Holds(r.Length) {
		return d.refuse("malformed registration %+v", args)
	}
	number, ok := d.mrs.Add(r)
	if !ok {
		return answer{status: adminNoResources}
	}
	d.keyGeneration = d.keyGeneration%0x7f + 1
	r.Key = uint32(d.keyGeneration)<<keyNumberBits | number
	return succeed(struct{ Local, Remote uint32 }{r.Key, r.Key ^ remoteKeyFlip})
}

// chainedPages follows the form that large regions take: a chain of chunks, which point to
// pages, which hold the region's page addresses. The last page may end in zeros.
func (d *Device) chainedPages(link bufferLink) (pages []uint64) {
	for link.length >= chunkLinkSize && len(pages) < maxMRPages {
		chunk := d.bus.Memory(link.addr, link.length)
		pointers := chunk[:len(chunk)-chunkLinkSize]
		for _, list := range appendPointers(nil, pointers) {
			pages = appendPointers(pages, d.bus.Memory(list, pointersInPage*pointerSize))
		}
		if len(pointers) < chunkPointers*pointerSize {
			break
		}
		link = parseLink(chunk[len(pointers):])
	}
	return pages
}

func appendPointers(list []uint64, b []byte) []uint64 {
	for ; len(b) >= pointerSize; b = b[pointerSize:] {
		list = append(list, le.Uint64(b))
	}
	return list
}

func (d *Device) deregisterMR(c command) answer {
	key := arguments[uint32](c)
	if d.region(key) == nil {
		return d.refuse("there is no region with key %#x to deregister", key)
	}
	d.mrs.Remove(uint32(uint16(key)))
	return answer{}
}

func (d *Device) region(key uint32) *kit.Region {
	if r := d.mrs.Get(uint32(uint16(key))); r != nil && r.Key == key {
		return r
	}
	return nil
}

// resolve checks buffers against their regions and finds their memory. An empty buffer needs a
// valid key too: libfabric goes out of its way to give it one.
func (d *Device) resolve(pd *protectionDomain, needed kit.Rights, buffers ...kit.Segment) (all kit.Pieces, ok bool) {
	for _, b := range buffers {
		found, ok := d.region(b.Key).Translate(d.bus, b, pd.number, needed)
		if !ok {
			return nil, false
		}
		all = append(all, found...)
	}
	return all, true
}
