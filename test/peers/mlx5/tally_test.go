package mlx5

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/goverbs/goverbs/test/peers/internal/verbs"
	"github.com/goverbs/goverbs/uverbs"
)

// An event is a corner that the random programs must reach.
type event string

const (
	fullSendQueue        event = "full send queue"
	fullRecvQueue        event = "full receive queue"
	abandonedBatch       event = "abandoned batch"
	blueFlame            event = "BlueFlame"
	wrappedSendCounter   event = "wrapped send counter"
	wrappedRecvCounter   event = "wrapped receive counter"
	wrappedSharedCounter event = "wrapped SRQ counter"
	wrappedWQE           event = "WQE across the ring's end"
	pagedOutReceive      event = "paged-out receive"
	armedCQ              event = "armed CQ"
	resizedCQ            event = "resized CQ"
	resetQP              event = "reset QP"
)

var events = []event{
	fullSendQueue, fullRecvQueue, abandonedBatch, blueFlame, wrappedSendCounter, wrappedRecvCounter, wrappedSharedCounter,
	wrappedWQE, pagedOutReceive, armedCQ, resizedCQ, resetQP,
}

// A form is a layout of a WQE.
type form struct {
	qp     uverbs.QPType
	opcode verbs.Opcode
	inline bool
}

type failure struct {
	opcode   cqeOpcode
	syndrome byte
}

// A tally counts what was compared.
type tally struct {
	sends, receives, completions int

	forms    map[form]int
	failures map[failure]int
	events   map[event]int
}

func newTally() *tally {
	return &tally{forms: map[form]int{}, failures: map[failure]int{}, events: map[event]int{}}
}

func (c *tally) note(e event) { c.events[e]++ }

func (c *tally) request(f form) {
	c.sends++
	c.forms[f]++
}

// assertComplete keeps a change to the generator from hollowing out the oracle.
func (c *tally) assertComplete(t *testing.T) {
	const enoughInAll, enoughOfAForm = 100_000, 100
	assert.GreaterOrEqual(t, c.sends, enoughInAll)
	assert.GreaterOrEqual(t, c.receives, enoughInAll)
	for kind, transport := range transports {
		for _, opcode := range transport.opcodes {
			for _, f := range []form{{kind, opcode, false}, {kind, opcode, takesInline(opcode)}} {
				assert.GreaterOrEqual(t, c.forms[f], enoughOfAForm, "%+v", f)
			}
		}
	}
	for _, syndrome := range syndromes {
		for _, f := range []failure{{cqeSendFailed, syndrome}, {cqeReceiveFailed, syndrome}} {
			assert.Positive(t, c.failures[f], "%+v", f)
		}
	}
	for _, e := range events {
		assert.Positive(t, c.events[e], e)
	}
}
