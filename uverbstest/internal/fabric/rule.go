package fabric

import (
	"slices"
	"time"

	"github.com/goverbs/goverbs/internal/driver"
)

// A Rule is a fault. Package uverbstest documents its fields.
type Rule struct {
	From, To *Port
	Device   *Device // with QP
	QP       uint32
	Op       driver.Op
	Match    func(qp uint32, r *driver.Request) bool
	Nth      int

	Status               driver.Status
	Delay                time.Duration
	Hold, Drop, DropAcks bool
	Attempts             int
	Chance               float64

	f          *Fabric
	seen, hits int
	ended      bool
}

// AddRule puts a rule in force.
func (f *Fabric) AddRule(r *Rule) {
	defer f.lock().unlock()
	r.f, f.rules = f, append(f.rules, r)
	f.unpark(nil)
}

// Hits returns how many requests the rule has selected.
func (r *Rule) Hits() int {
	defer r.f.lock().unlock()
	return r.hits
}

// End ends the rule, and delivers what it held.
func (r *Rule) End() {
	f := r.f
	defer f.lock().unlock()
	r.ended = true
	f.rules = slices.DeleteFunc(f.rules, func(other *Rule) bool { return other == r })
	f.releaseHeld()
}

// Partition cuts two hosts off from each other.
func (f *Fabric) Partition(a, b *Host) {
	defer f.lock().unlock()
	f.partitions[[2]*Host{a, b}], f.partitions[[2]*Host{b, a}] = true, true
	f.unpark(nil)
}

// Heal ends all rules and partitions.
func (f *Fabric) Heal() {
	defer f.lock().unlock()
	for _, r := range f.rules {
		r.ended = true
	}
	f.rules = nil
	clear(f.partitions)
	f.releaseHeld()
}

// ofLink reports whether the rule meets all that passes between its ports, whenever it was posted.
func (r *Rule) ofLink() bool {
	return r.Device == nil && r.Op == driver.OpUnknown && r.Match == nil && r.Nth == 0 &&
		r.Status == driver.StatusSuccess
}

func (r *Rule) joins(from, to *Port) bool {
	return (r.From == nil || r.From == from) && (r.To == nil || r.To == to)
}

// selects counts a request that is being posted to a QP, or with nil to an SRQ, if the rule is for it.
func (r *Rule) selects(q *qp, request *driver.Request) bool {
	var number uint32
	if q != nil {
		number = q.number
	}
	switch {
	case r.Device != nil && (q == nil || r.Device != q.nic.device || r.QP != number):
		return false
	case r.Op != driver.OpUnknown && r.Op != request.Op, r.Match != nil && !r.Match(number, request):
		return false
	}
	if r.seen++; r.Nth != 0 && r.seen != r.Nth {
		return false
	}
	r.hits++
	return true
}

func (r *Rule) strikes() bool { return r.Chance == 0 || r.f.luck.Float64() < r.Chance }

func (f *Fabric) selectSend(q *qp, request *request) {
	path := &q.route
	if handle, ok := request.dest.AH.(*ah); ok {
		path = &handle.route
	}
	to := q.port.peer(path)
	for _, r := range f.rules {
		switch {
		case !r.joins(q.port, to) || !r.selects(q, &request.Request) || r.ofLink():
		case r.Status == driver.StatusSuccess:
			request.rules = append(request.rules, r)
		case r.strikes():
			request.doom = r.Status
		}
	}
}

// selectReceive returns the status that a rule has chosen for a receive, if any.
func (f *Fabric) selectReceive(queue *recvQueue, id uint64, bufs []driver.SGE) (doom driver.Status) {
	request := driver.Request{ID: id, Op: driver.OpRecv}
	for _, sge := range bufs {
		request.Len += sge.Len
	}
	for _, r := range f.rules {
		here := r.From == nil || r.From.device == queue.nic.device && (queue.qp == nil || queue.qp.port == r.From)
		if r.Op == driver.OpRecv && here && r.selects(queue.qp, &request) && r.strikes() {
			doom = r.Status
		}
	}
	return doom
}

// A fate is what the rules do to one transmission.
type fate struct {
	drop, dropAck bool
	delay         time.Duration
	holds         []*Rule
}

func (f *fate) late() bool { return f.delay > 0 || len(f.holds) > 0 }

// judge decides the fate of a request, or with nil that of a message of the connection manager.
func (f *Fabric) judge(from, to *Port, request *request) (result fate) {
	for _, r := range f.rules {
		applies := r.ofLink() && r.joins(from, to) || request != nil && slices.Contains(request.rules, r)
		if !applies || r.Attempts != 0 && (request == nil || request.attempts > r.Attempts) || !r.strikes() {
			continue
		}
		result.drop, result.dropAck = result.drop || r.Drop, result.dropAck || r.DropAcks
		if result.delay += min(r.Delay, never-result.delay); r.Hold {
			result.holds = append(result.holds, r)
		}
	}
	return result
}

// dropsReply reports whether a fault of the link loses a reply that takes it.
func (f *Fabric) dropsReply(from, to *Port) bool {
	return slices.ContainsFunc(f.rules, func(r *Rule) bool {
		return r.Drop && r.Attempts == 0 && r.ofLink() && r.joins(from, to) && r.strikes()
	})
}
