package ibta

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestCodesSurvive(t *testing.T) {
	for code := range uint8(32) {
		timeout, ok := EncodeTimeout(TimeoutCode(code).Duration())
		assert.True(t, ok)
		assert.Equal(t, TimeoutCode(code), timeout)
		delay, ok := EncodeRNR(RNRCode(code).Duration())
		assert.True(t, ok)
		assert.Equal(t, RNRCode(code), delay)
	}
}

func TestValuesOfTheSpecification(t *testing.T) {
	for code, microseconds := range map[RNRCode]int64{0: 655360, 1: 10, 2: 20, 3: 30, 5: 60, 12: 640, 13: 960,
		31: 491520} {
		assert.Equal(t, microseconds, code.Duration().Microseconds())
	}
	assert.Equal(t, 67108864*time.Nanosecond, TimeoutCode(14).Duration())
	assert.Equal(t, 1024, MTUCode(3).Bytes())
}

func TestRoundingAndRefusal(t *testing.T) {
	delay, _ := EncodeRNR(0)
	assert.Equal(t, RNRCode(1), delay, "no delay must not become the longest")
	timeout, _ := EncodeTimeout(time.Nanosecond)
	assert.Equal(t, TimeoutCode(1), timeout, "a short timeout must not become none")
	_, ok := EncodeRNR(time.Second)
	assert.False(t, ok)
	_, ok = EncodeTimeout(-1)
	assert.False(t, ok)
	_, ok = EncodeMTU(1500)
	assert.False(t, ok)
}
