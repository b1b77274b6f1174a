package mlx5

import (
	"github.com/goverbs/goverbs/test/peers/internal/pretend"
	"github.com/goverbs/goverbs/test/peers/internal/rig"
)

// CompleteSend and CompleteReceive make the card a [rig.Card].

func (c *card) CompleteSend(object *pretend.Object) []byte {
	q := c.qps[object.Number]
	w, ok := q.fetch()
	if !ok {
		return nil
	}
	if w.signalled {
		var e cqe
		c.sent(&e, q, w)
		c.cqs[object.QP.SendCQ.Number].push(e)
	}
	c.entry = c.entry[:0]
	for n := w.counter; n != q.fetched; n++ {
		c.entry = append(c.entry, q.block(n)...)
	}
	return c.entry[:w.size]
}

func (c *card) CompleteReceive(object *pretend.Object) (entry []byte) {
	q := c.qps[object.Number]
	var e cqe
	e.setOpcode(cqeSend)
	e.setLength(rig.ReceivedLength)
	if object.QP.SRQ != nil {
		s := c.srqs[object.QP.SRQ.Number]
		if s.taken == s.counter() {
			return nil
		}
		index := s.take()
		entry = s.entry(index)[segmentSize:] // The first segment links the entries.
		c.shared(&e, q, s, index, false)
	} else {
		if q.received == q.recvCounter() {
			return nil
		}
		entry = q.recvEntry(q.received)
		c.received(&e, q)
	}
	c.cqs[object.QP.RecvCQ.Number].push(e)
	return entry
}
