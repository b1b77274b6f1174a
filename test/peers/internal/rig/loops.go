package rig

import (
	"cmp"
	"errors"

	"github.com/goverbs/goverbs/uverbs"
)

// The timed loops of uverbs. Each is written out as a program would have it: a shared loop that
// called back for each request would time that call, which the loops in C do not make.

// qp returns the QP whose turn it is.
func (s *ours) qp(turn int) *uverbs.QP { return s.qps[turn&(len(s.qps)-1)] }

func (s *ours) writes(n int) (err error) {
	for i, turn := 0, 0; i < n && err == nil; turn++ {
		b := s.qp(turn).Begin()
		if s.addressed {
			b.To(s.dest)
		}
		for end := i + s.batch; i < end; i++ {
			b.Write(uint64(i), s.remote.Section(i*slot, MessageSize), 0, s.mr.Section(i*slot, MessageSize))
		}
		err = b.Commit()
	}
	return err
}

func (s *ours) writesWithImm(n int) (err error) {
	for i, turn := 0, 0; i < n && err == nil; turn++ {
		b := s.qp(turn).Begin()
		if s.addressed {
			b.To(s.dest)
		}
		for end := i + s.batch; i < end; i++ {
			b.WriteImm(uint64(i), s.remote.Section(i*slot, MessageSize), uint32(i), 0,
				s.mr.Section(i*slot, MessageSize))
		}
		err = b.Commit()
	}
	return err
}

func (s *ours) inlineWrites(n int) (err error) {
	data := s.mr.Bytes()
	for i, turn := 0, 0; i < n && err == nil; turn++ {
		b := s.qp(turn).Begin()
		if s.addressed {
			b.To(s.dest)
		}
		for end := i + s.batch; i < end; i++ {
			b.WriteInline(uint64(i), s.remote.Section(i*slot, s.inline), 0, data[i*slot:][:s.inline])
		}
		err = b.Commit()
	}
	return err
}

func (s *ours) unsignalledWrites(n int) (err error) {
	for i, turn := 0, 0; i < n && err == nil; turn++ {
		b := s.qp(turn).Begin()
		if s.addressed {
			b.To(s.dest)
		}
		for end := i + s.batch; i < end; i++ {
			flags := uverbs.Unsignaled
			if i&s.signalMask == s.signalMask {
				flags = 0
			}
			b.Write(uint64(i), s.remote.Section(i*slot, MessageSize), flags, s.mr.Section(i*slot, MessageSize))
		}
		err = b.Commit()
	}
	return err
}

func (s *ours) reads(n int) (err error) {
	for i, turn := 0, 0; i < n && err == nil; turn++ {
		b := s.qp(turn).Begin()
		if s.addressed {
			b.To(s.dest)
		}
		for end := i + s.batch; i < end; i++ {
			b.Read(uint64(i), s.remote.Section(i*slot, MessageSize), 0, s.mr.Section(i*slot, MessageSize))
		}
		err = b.Commit()
	}
	return err
}

func (s *ours) fetchAdds(n int) (err error) {
	for i, turn := 0, 0; i < n && err == nil; turn++ {
		b := s.qp(turn).Begin()
		if s.addressed {
			b.To(s.dest)
		}
		for end := i + s.batch; i < end; i++ {
			b.FetchAdd(uint64(i), s.remote.Section(i*slot, MessageSize), 1, 0, s.mr.Section(i*slot, MessageSize))
		}
		err = b.Commit()
	}
	return err
}

func (s *ours) sends(n int) (err error) {
	for i, turn := 0, 0; i < n && err == nil; turn++ {
		b := s.qp(turn).Begin()
		if s.addressed {
			b.To(s.dest)
		}
		for end := i + s.batch; i < end; i++ {
			b.Send(uint64(i), 0, s.mr.Section(i*slot, MessageSize))
		}
		err = b.Commit()
	}
	return err
}

func (s *ours) sendsWithImm(n int) (err error) {
	for i, turn := 0, 0; i < n && err == nil; turn++ {
		b := s.qp(turn).Begin()
		if s.addressed {
			b.To(s.dest)
		}
		for end := i + s.batch; i < end; i++ {
			b.SendImm(uint64(i), uint32(i), 0, s.mr.Section(i*slot, MessageSize))
		}
		err = b.Commit()
	}
	return err
}

func (s *ours) inlineSends(n int) (err error) {
	data := s.mr.Bytes()
	for i, turn := 0, 0; i < n && err == nil; turn++ {
		b := s.qp(turn).Begin()
		if s.addressed {
			b.To(s.dest)
		}
		for end := i + s.batch; i < end; i++ {
			b.SendInline(uint64(i), 0, data[i*slot:][:s.inline])
		}
		err = b.Commit()
	}
	return err
}

func (s *ours) gatheredSends(n int) (err error) {
	for i, turn := 0, 0; i < n && err == nil; turn++ {
		b := s.qp(turn).Begin()
		if s.addressed {
			b.To(s.dest)
		}
		for end := i + s.batch; i < end; i++ {
			b.Send(uint64(i), 0, s.mr.Section(i*slot, MessageSize), s.mr.Section(i*slot+slot/2, MessageSize))
		}
		err = b.Commit()
	}
	return err
}

func (s *ours) receives(n int) (err error) {
	if s.batch == 1 {
		for i := 0; i < n && err == nil; i++ {
			err = s.qp(i).PostRecv(uint64(i), s.mr.Section(i*slot, slot))
		}
		return err
	}
	recvs := s.recvs
	for i, turn := 0, 0; i < n && err == nil; turn++ {
		for j := range recvs {
			recvs[j].ID, recvs[j].Buf = uint64(i), s.mr.Section(i*slot, slot)
			i++
		}
		err = s.qp(turn).PostRecvs(recvs)
	}
	return err
}

func (s *ours) sharedReceives(n int) (err error) {
	if s.batch == 1 {
		for i := 0; i < n && err == nil; i++ {
			err = s.srq.PostRecv(uint64(i), s.mr.Section(i*slot, slot))
		}
		return err
	}
	recvs := s.recvs
	for i := 0; i < n && err == nil; {
		for j := range recvs {
			recvs[j].ID, recvs[j].Buf = uint64(i), s.mr.Section(i*slot, slot)
			i++
		}
		err = s.srq.PostRecvs(recvs)
	}
	return err
}

var errMissing = errors.New("a completion is missing or has failed")

func (s *ours) pollSends(n int) (sum int, err error) {
	cs := s.completions
	for i := 0; i < n; i += len(cs) {
		if got, err := s.cq.Poll(cs); got != len(cs) || err != nil {
			return 0, cmp.Or(err, errMissing)
		}
		for j := range cs {
			if err := cs[j].Err(); err != nil {
				return 0, err
			}
			sum += int(cs[j].ID())
		}
	}
	return sum, nil
}

func (s *ours) pollReceives(n int) (sum int, err error) {
	cs := s.completions
	for i := 0; i < n; i += len(cs) {
		if got, err := s.cq.Poll(cs); got != len(cs) || err != nil {
			return 0, cmp.Or(err, errMissing)
		}
		for j := range cs {
			if err := cs[j].Err(); err != nil {
				return 0, err
			}
			sum += int(cs[j].ID()) + cs[j].Len()
		}
	}
	return sum, nil
}
