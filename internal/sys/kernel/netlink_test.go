package kernel

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func ending(kind uint16, code int32) []byte {
	b := native.AppendUint32(encodeMessage(kind, 0, nil), uint32(code))
	native.PutUint32(b, uint32(len(b)))
	return b
}

var deviceMessage = encodeMessage(0x1401, 0, netlinkAttrs{1: indexAttr(3), 2: textAttr("rxe0")})

func TestDecodeMessages(t *testing.T) {
	messages, last, err := decodeMessages(append(deviceMessage[:len(deviceMessage):len(deviceMessage)],
		ending(messageDone, 0)...))
	require.NoError(t, err)
	assert.True(t, last)
	require.Len(t, messages, 1)
	assert.EqualValues(t, 3, messages[0].number(1))
	assert.Equal(t, "rxe0", messages[0].text(2))

	_, _, err = decodeMessages(ending(messageError, -1))
	require.ErrorIs(t, err, syscall.Errno(1))
	for cut := 1; cut < len(deviceMessage); cut++ {
		_, _, err = decodeMessages(deviceMessage[:cut])
		require.ErrorIs(t, err, errMalformed)
	}
}

func FuzzNetlink(f *testing.F) {
	f.Add(deviceMessage)
	f.Add(ending(messageError, -22))
	f.Add(encodeMessage(messageDone, 0, nil))
	f.Fuzz(func(t *testing.T, data []byte) {
		messages, _, _ := decodeMessages(data)
		for _, attrs := range messages {
			again, _, err := decodeMessages(encodeMessage(0x1401, 0, attrs))
			require.NoError(t, err)
			require.Equal(t, []netlinkAttrs{attrs}, again)
		}
	})
}
