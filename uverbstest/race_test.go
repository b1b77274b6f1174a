//go:build race

package uverbstest_test

import (
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/uverbs"
	"github.com/goverbs/goverbs/uverbstest"
)

var sink uint64

// Each of these touches memory that the device holds.
var mistakes = map[string]func(x, y *end){
	"ChangeWhatIsSent": func(x, y *end) {
		x.write(y, 0)
		x.set(0, 1)
		x.next()
	},
	"ChangeItAfterTheTransferButBeforePolling": func(x, y *end) {
		x.write(y, 0)
		time.Sleep(10 * time.Millisecond)
		x.set(0, 1)
		x.next()
	},
	"LookAtAReadTooSoon": func(x, y *end) {
		x.post(func(b uverbs.Batch) { b.Read(0, y.slot(0).Remote(), 0, x.slot(0)) })
		sink = x.word(0)
		x.next()
	},
	"LookAtAPostedReceive": func(x, y *end) {
		require.NoError(x.tb, y.qp.PostRecv(0, y.slot(0)))
		x.post(func(b uverbs.Batch) { b.Send(0, 0, x.slot(0)) })
		sink = y.word(0)
		y.next()
	},
}

const mistakeVariable = "UVERBSTEST_MISTAKE"

// A report would fail this process, so each mistake is made in another. That no correct program is reported is shown by
// every other test that runs on a fabric under the race detector.
func TestRaceDetectorSeesTheDevice(t *testing.T) {
	if mistake := mistakes[os.Getenv(mistakeVariable)]; mistake != nil {
		a, b := uverbstest.Pair(t)
		mistake(connect(t, a, b))
		return
	}
	for name := range mistakes {
		child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		child.Env = append(os.Environ(), mistakeVariable+"="+name)
		report, err := child.CombinedOutput()
		require.Error(t, err, name)
		assert.Regexp(t, `(?s)DATA RACE.*BufferUntilItsCompletionIsPolled`, string(report), name)
	}
}
