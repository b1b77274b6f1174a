// Package rdmacm connects queue pairs by IP address, through the kernel's RDMA
// connection manager. Its peers may be any program that uses librdmacm.
//
// A connection takes three steps on either side:
//
//  1. [Resolve] an address, or take a listener's [Listener.Next] request.
//  2. Open the device that the [Route] names, make an RC queue pair on it, and
//     post its first receives.
//  3. [Conn.Connect] or [Request.Accept] with that queue pair.
//
// The device and the queue pair stay the caller's. When the connection ends,
// from either side, the queue pair moves to the error state, so whoever waits
// for its completions wakes up.
//
// Datagram (UD) queue pairs find each other with [ResolveDatagram] and
// [ListenDatagram], and join multicast groups with [Datagram.Join].
//
// Everything is safe for concurrent use, and keeps working after the process
// changes its user or groups. The package holds one thread and one descriptor
// while anything is open. That thread is in the process's network namespace: a
// goroutine's own, after setns(2) on a locked thread, does not count.
//
// Errors are of type [*net.OpError]. Where RDMA cannot serve an address, they match
// [uverbs.ErrNoDevice]. For a byte stream, see package rdmanet.
package rdmacm
