package refusal

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/goverbs/goverbs/internal/ibta"
)

func TestVersion1(t *testing.T) {
	const wire = "goverbs\x00\x01\x00\x1a\x04\x00"
	note := Note{ibta.RejectInvalidMTU, 1024}
	assert.Equal(t, wire, string(note.Marshal()))
	for _, data := range []string{wire, wire + "\x00\x00", "goverbs\x00\x02\x00\x1a\x04\x00more"} {
		got, ok := Parse([]byte(data))
		assert.True(t, ok)
		assert.Equal(t, note, got)
	}
	for _, data := range []string{"", wire[:len(wire)-1], "goverbs\x00\x00\x00\x00\x00\x00", "busy, come again"} {
		_, ok := Parse([]byte(data))
		assert.False(t, ok, "%q", data)
	}
}
