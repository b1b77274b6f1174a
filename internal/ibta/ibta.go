// Package ibta converts between Go's units and the small codes that the
// InfiniBand specification uses for timers and MTUs. Code to value and back
// gives the same code.
package ibta

import "time"

// An MTUCode is 1 for 256 bytes up to 5 for 4096.
type MTUCode uint8

const maxMTUCode MTUCode = 5

// Bytes returns the MTU, or 0 for a code that names none.
func (c MTUCode) Bytes() int {
	if c == 0 || c > maxMTUCode {
		return 0
	}
	return 128 << c
}

// EncodeMTU returns the code of an MTU, and whether it has one.
func EncodeMTU(bytes int) (MTUCode, bool) {
	for c := MTUCode(1); c <= maxMTUCode; c++ {
		if c.Bytes() == bytes {
			return c, true
		}
	}
	return 0, false
}

// A TimeoutCode is an acknowledgement timeout: 4.096 µs times two to its
// power, or none at all for 0.
type TimeoutCode uint8

// LongestTimeout is about two and a half hours.
const LongestTimeout TimeoutCode = 31

// Duration returns the timeout, or 0 for none.
func (c TimeoutCode) Duration() time.Duration {
	if c == 0 {
		return 0
	}
	return 4096 * time.Nanosecond << min(c, LongestTimeout)
}

// EncodeTimeout returns the shortest timeout of at least d, and whether there
// is one. Zero gives no timeout.
func EncodeTimeout(d time.Duration) (TimeoutCode, bool) {
	for c := TimeoutCode(0); d >= 0 && c <= LongestTimeout; c++ {
		if c.Duration() >= d {
			return c, true
		}
	}
	return 0, false
}

// An RNRCode is the delay that a receiver without a buffer asks of the sender.
// Codes 1 to 31 rise from 10 µs to 491.52 ms, and 0 is 655.36 ms.
type RNRCode uint8

// LongestRNR is 655.36 ms.
const LongestRNR RNRCode = 0

const rnrCodes = 32

// Duration returns the delay.
func (c RNRCode) Duration() time.Duration {
	const step = 10 * time.Microsecond
	switch c %= rnrCodes; {
	case c == 0:
		return step << (rnrCodes / 2)
	case c == 1:
		return step
	case c%2 == 0:
		return step << (c / 2)
	default:
		return 3 * step << (c/2 - 1)
	}
}

// EncodeRNR returns the shortest delay of at least d, and whether there is one.
func EncodeRNR(d time.Duration) (RNRCode, bool) {
	for i := 1; d >= 0 && i <= rnrCodes; i++ {
		if c := RNRCode(i % rnrCodes); c.Duration() >= d {
			return c, true
		}
	}
	return 0, false
}
