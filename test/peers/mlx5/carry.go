package mlx5

import (
	"fmt"
	"slices"

	"github.com/goverbs/goverbs/test/peers/internal/pretend"
)

// carry does the RDMA writes that the context's QPs have posted to one another.
func (c *card) carry() (err error) {
	c.context.Exclusively(func(objects []*pretend.Object) {
		for _, o := range objects {
			for more := o.Verb == pretend.CreateQP && !o.Destroyed; more && err == nil; {
				more, err = c.carryOne(objects, o)
			}
		}
	})
	return err
}

func (c *card) carryOne(objects []*pretend.Object, from *pretend.Object) (found bool, err error) {
	const opWrite, opWriteImm, inline = 0x08, 0x09, 1 << 31
	entry := c.CompleteSend(from)
	if entry == nil {
		return false, nil
	} else if entry[3] != opWrite && entry[3] != opWriteImm {
		return true, fmt.Errorf("opcode %#x is no write", entry[3])
	}
	start := be.Uint64(entry[segmentSize:])
	to, key := start, be.Uint32(entry[segmentSize+8:])
	for rest := entry[2*segmentSize:]; len(rest) > 0; rest = rest[min(segmentSize, len(rest)):] {
		var data []byte
		if size := be.Uint32(rest); size&inline != 0 {
			data, rest = rest[4:][:size&^inline], nil
		} else if data = reach(objects, be.Uint32(rest[4:]), be.Uint64(rest[8:]), int(size)); data == nil {
			return true, fmt.Errorf("a buffer lies outside its MR: % x", entry)
		}
		if copy(reach(objects, key, to, len(data)), data) != len(data) {
			return true, fmt.Errorf("a write lies outside its MR: % x", entry)
		}
		to += uint64(len(data))
	}
	if entry[3] == opWrite {
		return true, nil
	}
	peer := objects[slices.IndexFunc(objects, func(o *pretend.Object) bool {
		return o.Verb == pretend.CreateQP && o.Number == from.QP.Peer
	})]
	q := c.qps[peer.Number]
	if q.received == q.recvCounter() {
		return true, fmt.Errorf("QP %d has no receive", peer.Number)
	}
	var e cqe
	e.setOpcode(cqeWriteImm)
	e.setLength(uint32(to - start))
	copy(e[36:40], entry[12:16]) // the immediate data
	c.received(&e, q)
	c.cqs[peer.QP.RecvCQ.Number].push(e)
	return true, nil
}

// reach returns nil unless an MR has the key and the range.
func reach(objects []*pretend.Object, key uint32, addr uint64, size int) []byte {
	for _, o := range objects {
		offset := addr - o.IOVA
		if o.Verb == pretend.RegisterMR && o.Number == key && offset <= uint64(len(o.Memory)) &&
			size <= len(o.Memory[offset:]) {
			return o.Memory[offset:][:size]
		}
	}
	return nil
}
