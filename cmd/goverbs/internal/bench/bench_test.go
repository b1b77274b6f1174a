package bench

import (
	"bytes"
	"errors"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/uverbs"
)

func goodPlan() Plan {
	return Plan{Op: Write, Sizes: []int{2, 64}, Iterations: 1, QPs: 1, Depth: 4, Batch: 2}
}

func TestValidate(t *testing.T) {
	require.NoError(t, new(goodPlan()).Validate())
	for want, spoil := range map[string]func(*Plan){
		"unknown operation":  func(p *Plan) { p.Op = "copy" },
		"a size must be":     func(p *Plan) { p.Sizes = nil },
		"always has 8 bytes": func(p *Plan) { p.Op = Atomic },
		"must be positive":   func(p *Plan) { p.Iterations = 0 },
		"number of QPs":      func(p *Plan) { p.QPs = 0 },
		"the depth must be":  func(p *Plan) { p.QPs, p.Depth = maxQPs, 1024 },
		"the batch must be":  func(p *Plan) { p.Batch = 5 },
		"only for send":      func(p *Plan) { p.Op, p.Inline = Read, 8 },
	} {
		p := goodPlan()
		spoil(&p)
		assert.ErrorContains(t, p.Validate(), want)
	}
}

func TestSummarize(t *testing.T) {
	var samples []time.Duration
	for d := time.Duration(2000); d > 0; d-- {
		samples = append(samples, d)
	}
	assert.Equal(t, Latency{2000, 1, 1000, 1980, 1998, 2000}, summarize(samples))
	assert.Equal(t, Latency{1, 7, 7, 7, 7, 7}, summarize([]time.Duration{7}))
}

func helloLine(tb testing.TB) []byte {
	tb.Helper()
	var wire bytes.Buffer
	require.NoError(tb, newControl(&wire).send(message{Hello: &hello{goodPlan(),
		[]uverbs.Endpoint{{Type: uverbs.RC, QP: 17, LID: 1}}}}))
	return wire.Bytes()
}

func TestControl(t *testing.T) {
	wire := bytes.NewBuffer(helloLine(t))
	c := newControl(wire)
	c.tell(errors.New("no memory"))
	require.NoError(t, c.send(message{Done: true}))
	wire.WriteString("GET / HTTP/1.0\n")

	h, err := c.receiveHello()
	require.NoError(t, err)
	assert.Equal(t, goodPlan(), h.Plan)
	_, err = c.receiveHello()
	require.EqualError(t, err, "the peer failed: no memory")
	for _, want := range []error{errStranger, errStranger, io.ErrUnexpectedEOF} {
		_, err = c.receiveHello()
		require.ErrorIs(t, err, want)
	}
}

func FuzzReceiveHello(f *testing.F) {
	f.Add(helloLine(f))
	f.Add([]byte(`{"Protocol":"` + protocol + `","Hello":{}}`))
	f.Fuzz(func(t *testing.T, line []byte) {
		if h, err := newControl(bytes.NewBuffer(line)).receiveHello(); err == nil {
			require.NotEmpty(t, h.Endpoints)
			require.Len(t, h.Endpoints, h.Plan.QPs)
			require.LessOrEqual(t, h.Plan.largest(), maxSize)
		}
	})
}
