package engine

import "time"

const (
	// MinRetryDelay is the least that each of a finite number of retries takes. An emulated guest
	// is far slower than the machines that transport timers are chosen for.
	MinRetryDelay = 50 * time.Millisecond
	// RetryForever is the RNR retry count that never runs out.
	RetryForever = 7
	// MaxRNRBackoff bounds how far such retries slow down, beyond what the responder's timer asks.
	MaxRNRBackoff = 16 * time.Millisecond

	ackTimeoutUnit = 4096 * time.Nanosecond
)

// rnrDelay decodes an RNR timer: 10 µs, then steps of about √2 up to 655 ms, which has the code 0.
func rnrDelay(code uint32) time.Duration {
	const unit = 10 * time.Microsecond
	switch {
	case code == 0:
		return unit << 16
	case code == 1:
		return unit
	case code%2 == 0:
		return unit << (code / 2)
	}
	return 3 * unit << (code/2 - 1)
}

// awaitReceive makes a QP wait for its responder to post a receive, if it has retries left.
func (q *QP) awaitReceive(timer uint32) {
	q.engine.RNRNaks++
	q.rnrNaks++
	switch {
	case q.RNRRetries == RetryForever:
		backoff := min(time.Duration(q.rnrNaks)*time.Millisecond, MaxRNRBackoff)
		q.retry(max(rnrDelay(timer), backoff))
	case q.rnrNaks <= q.RNRRetries:
		q.retry(max(rnrDelay(timer), MinRetryDelay))
	}
}

// awaitAnswer makes a QP wait out its timeout, unless it has done so for its last retry too.
func (q *QP) awaitAnswer() {
	if q.timeouts > q.Retries {
		return
	}
	q.engine.Timeouts++
	q.timeouts++
	q.waiting = true
	if q.Timeout != 0 { // Zero means for ever.
		q.retry(max(ackTimeoutUnit<<q.Timeout, MinRetryDelay))
	}
}

func (q *QP) retry(delay time.Duration) {
	q.waiting = true
	q.later(delay, func() {
		q.waiting = false
		q.RunSends()
	})
}
