// Package throttle keeps bursts of slow system calls from making threads.
//
// Go starts a thread for each goroutine that waits in the kernel, and never
// ends one. The calls that make and destroy verbs objects mostly wait for each
// other there, so a thousand at once would finish no sooner.
package throttle

const width = 4

var places = make(chan struct{}, width)

// Do calls f once few others are running. f must not call Do, or wait for a peer.
func Do(f func() error) error {
	places <- struct{}{}
	defer func() { <-places }()
	return f()
}
