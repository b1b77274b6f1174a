// Package rdmanet is [net.Conn] and [net.Listener] over RDMA.
//
// On the wire it speaks version 1 of rsockets, so its peers can be C programs
// that use librdmacm's rsocket calls, and unmodified ones under librspreload.
// net/http, crypto/tls and gRPC run over it as they do over TCP.
//
// Addresses are those of network interfaces that have an RDMA device. The
// loopback address has none, and cannot be listened on: to reach the same host,
// use the interface's own.
//
// Read and Write copy once, to and from buffers that the device reaches, and
// allocate nothing. [Conn.BorrowRead], [Conn.BorrowWrite], [Conn.WriteTo] and
// [Conn.ReadFrom] use those buffers in place. A connection holds no thread and
// no descriptor, and connections through one device share it. Its buffers are
// pinned, about 260 KiB by default, so raise RLIMIT_MEMLOCK or lower
// [Options] for more than a few dozen.
//
// A failed connection gives the errno that TCP would: [syscall.ECONNREFUSED],
// [syscall.ECONNRESET] if the peer ended without closing, [syscall.ETIMEDOUT]
// if it stopped answering, [syscall.EPIPE] for a write after it closed.
// Where no device of this host serves an address, Dial and Listen match
// [uverbs.ErrNoDevice]. A listener on a wildcard waits for devices instead, and
// a peer without RDMA is only silent. So to fall back to TCP, listen on both,
// and dial TCP after any failure of a dial that has a timeout.
package rdmanet
