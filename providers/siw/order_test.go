package siw

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/queue"
)

type ending struct {
	id     uint64
	status driver.Status
}

// A script posts requests whose ids are their numbers, and plays the kernel.
type script struct {
	order
	ledger queue.Ledger
}

func posted(requests ...queue.Entry) *script {
	const depth = 8
	s := &script{order: order{outcomes: make([]outcome, depth)}}
	s.ledger.Init(depth)
	for i, request := range requests {
		request.ID = uint64(i)
		s.ledger.Add(request)
	}
	s.ledger.Publish()
	return s
}

func (s *script) released(flush bool) (all []ending) {
	for request, status, ok := s.release(&s.ledger, flush); ok; request, status, ok = s.release(&s.ledger, flush) {
		all = append(all, ending{request.ID, status})
	}
	return all
}

func (s *script) reports(t *testing.T, n uint64, status driver.Status) []ending {
	require.True(t, s.record(&s.ledger, n, status))
	return s.released(false)
}

var (
	write      = queue.Entry{Op: driver.OpWrite}
	quietWrite = queue.Entry{Op: driver.OpWrite, Flags: driver.Unsignaled}
	quietRead  = queue.Entry{Op: driver.OpRead, Flags: driver.Unsignaled}
)

func TestAWriteWaitsForAnEarlierRead(t *testing.T) {
	s := posted(quietWrite, quietRead, write, write)
	require.Empty(t, s.reports(t, 2, driver.StatusSuccess))
	require.Equal(t, 4, s.ledger.Outstanding())
	require.Equal(t, []ending{{2, driver.StatusSuccess}}, s.reports(t, 1, driver.StatusSuccess))
	require.Equal(t, 1, s.ledger.Outstanding())
}

func TestNoSuccessFollowsAFailure(t *testing.T) {
	s := posted(quietRead, write, quietWrite)
	require.Empty(t, s.reports(t, 1, driver.StatusSuccess))
	require.Equal(t, []ending{{0, driver.StatusRemoteAccess}, {1, driver.StatusFlushed}},
		s.reports(t, 0, driver.StatusRemoteAccess))
	require.Equal(t, []ending{{2, driver.StatusFlushed}}, s.released(true))
}

func TestFlushFreesWhatWasSentUnsignalled(t *testing.T) {
	s := posted(quietWrite, quietWrite)
	s.sent = 2
	require.Empty(t, s.released(false))
	require.Equal(t, 2, s.ledger.Outstanding())
	require.Empty(t, s.released(true))
	require.Zero(t, s.ledger.Outstanding())
}

func TestOnlyAnOutstandingRequestIsRecorded(t *testing.T) {
	s := posted(write, quietRead, write)
	s.reports(t, 0, driver.StatusSuccess)
	s.reports(t, 2, driver.StatusSuccess)
	for _, n := range []uint64{0, 2, 3, 1 << 40} {
		require.False(t, s.record(&s.ledger, n, driver.StatusSuccess), n)
	}
}

func TestAPageIsReportedThoughUnsignalled(t *testing.T) {
	large := quietWrite
	large.Len = zeroCopySize
	require.True(t, reported(large))
	large.Len--
	require.False(t, reported(large))
}
