package efa

type permission uint8

const (
	localWrite permission = 1 << iota
	remoteWrite
	remoteRead
)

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

type region struct {
	pd          *protectionDomain
	key         uint32
	start       uint64
	length      uint64
	pageSize    uint64
	pages       []uint64
	permissions permission
}

// bufferLink points to a list in guest memory.
type bufferLink struct {
	length int
	addr   uint64
}

func parseLink(b []byte) bufferLink { return bufferLink{int(le.Uint32(b)), le.Uint64(b[4:])} }

func (d *Device) registerMR(c command) answer {
	args := arguments[struct {
		PD, _       uint16
		Pages       [inlinePages * pointerSize]byte
		Length      uint64
		Flags       uint8
		Permissions permission
		_           [6]byte
		Start       uint64
	}](c)
	r := &region{
		pd: d.pds.get(int(args.PD)), start: args.Start, length: args.Length,
		pageSize: 1 << (args.Flags & pageShiftMask), permissions: args.Permissions,
	}
	switch {
	case c.flags()&commandBufferChains != 0:
		r.pages = d.chainedPages(parseLink(args.Pages[:]))
	case c.flags()&commandHasBuffer != 0:
		link := parseLink(args.Pages[:])
		r.pages = appendPointers(nil, d.memory(link.addr, link.length))
	default:
		r.pages = appendPointers(nil, args.Pages[:])
	}
	if r.pd == nil || r.pageSize&pageSizes == 0 || r.start%r.pageSize+r.length > uint64(len(r.pages))*r.pageSize {
		return d.refuse("malformed registration %+v", args)
	}
	number, ok := d.mrs.add(r, maxMRs)
	if !ok {
		return answer{status: adminNoResources}
	}
	d.keyGeneration = d.keyGeneration%0x7f + 1
	r.key = uint32(d.keyGeneration)<<keyNumberBits | uint32(number)
	return succeed(struct{ Local, Remote uint32 }{r.key, r.key ^ remoteKeyFlip})
}

// chainedPages follows the form that large regions take: a chain of chunks, which point to
// pages, which hold the region's page addresses. The last page may end in zeros.
func (d *Device) chainedPages(link bufferLink) (pages []uint64) {
	for link.length >= chunkLinkSize && len(pages) < maxMRPages {
		chunk := d.memory(link.addr, link.length)
		pointers := chunk[:len(chunk)-chunkLinkSize]
		for _, list := range appendPointers(nil, pointers) {
			pages = appendPointers(pages, d.memory(list, pointersInPage*pointerSize))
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
	d.mrs.remove(int(uint16(key)))
	return answer{}
}

func (d *Device) region(key uint32) *region {
	if r := d.mrs.get(int(uint16(key))); r != nil && r.key == key {
		return r
	}
	return nil
}

// buffer is a range of a region, as a descriptor names it.
type buffer struct {
	addr   uint64
	length uint32
	key    uint32
}

func totalLength(buffers []buffer) (n int64) {
	for _, b := range buffers {
		n += int64(b.length)
	}
	return n
}

// extents is a message's place in guest memory.
type extents [][]byte

// resolve checks buffers against their regions and finds their memory. An empty buffer needs a
// valid key too: libfabric goes out of its way to give it one.
func (d *Device) resolve(pd *protectionDomain, needed permission, buffers ...buffer) (found extents, ok bool) {
	for _, b := range buffers {
		r := d.region(b.key)
		if r == nil || r.pd != pd || r.permissions&needed != needed ||
			b.addr < r.start || b.addr-r.start > r.length || uint64(b.length) > r.length-(b.addr-r.start) {
			return nil, false
		}
		offset := r.start%r.pageSize + b.addr - r.start
		for end := offset + uint64(b.length); offset < end; {
			n := min(end-offset, r.pageSize-offset%r.pageSize)
			found = append(found, d.memory(r.pages[offset/r.pageSize]+offset%r.pageSize, int(n)))
			offset += n
		}
	}
	return found, true
}

func (e extents) gather() (data []byte) {
	for _, piece := range e {
		data = append(data, piece...)
	}
	return data
}

func (e extents) scatter(data []byte) {
	for _, piece := range e {
		data = data[copy(piece, data):]
	}
}
