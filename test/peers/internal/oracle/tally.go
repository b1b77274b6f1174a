package oracle

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/goverbs/goverbs/test/peers/internal/verbs"
	"github.com/goverbs/goverbs/uverbs"
)

// A Corner is something that the random programs must reach.
type Corner string

// The corners that [Twin.Reset] and [Twin.Resize] reach.
const (
	ResetQP   Corner = "reset QP"
	ResizedCQ Corner = "resized CQ"
)

// Every suite must reach these.
const (
	fullSendQueue  Corner = "full send queue"
	fullRecvQueue  Corner = "full receive queue"
	abandonedBatch Corner = "abandoned batch"
	armedCQ        Corner = "armed CQ"
)

// A form is a layout of a WQE.
type form struct {
	qp     uverbs.QPType
	opcode verbs.Opcode
	inline bool
}

// A Tally counts what was compared.
type Tally struct {
	sends, receives, completions int

	forms   map[form]int
	corners map[Corner]int
}

func newTally() *Tally { return &Tally{forms: map[form]int{}, corners: map[Corner]int{}} }

// Note counts a visit to a corner.
func (c *Tally) Note(corner Corner) { c.corners[corner]++ }

func (c *Tally) request(f form) {
	c.sends++
	c.forms[f]++
}

// assertComplete keeps a change to the generator from hollowing out the oracle.
func (c *Tally) assertComplete(t *testing.T, s Suite) {
	const enoughInAll, enoughOfAForm = 100_000, 100
	assert.GreaterOrEqual(t, c.sends, enoughInAll, "send requests")
	assert.GreaterOrEqual(t, c.receives, enoughInAll, "receives")
	for _, scenario := range s.Scenarios {
		for _, kind := range scenario.Kinds {
			transport := scenario.Transports[kind.Type]
			for _, opcode := range transport.Opcodes {
				for _, inline := range []bool{false, slices.Contains(transport.Inline, opcode)} {
					f := form{kind.Type, opcode, inline}
					assert.GreaterOrEqual(t, c.forms[f], enoughOfAForm, "%+v", f)
				}
			}
		}
	}
	for _, corner := range append([]Corner{fullSendQueue, fullRecvQueue, abandonedBatch, armedCQ}, s.Corners...) {
		assert.Positive(t, c.corners[corner], corner)
	}
}
