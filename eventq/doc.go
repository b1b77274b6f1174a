// Package eventq is a bounded queue for the rare events of an RDMA program: a
// port that goes down, a connection request, a message of the program's own.
//
// Producers such as a device or a connection manager are bound to a [Queue] as
// a [Source]; the program may also [Queue.Write] to it. No write ever blocks.
// There are three ways to learn that something can be read: [Queue.Wait], a
// select on [Queue.Ready], and the descriptor of [Queue.Fd] in a foreign loop.
//
// Entries come out in the order they went in. Besides events, a read can meet
//
//   - an error entry: it answers [ErrErrorPending] until [Queue.ReadError] has
//     taken the entry;
//   - a gap where a source found the queue full: it answers once with an
//     [*OverflowError] that counts what was lost.
//
// Everything here is safe for concurrent use. Each entry goes to one reader.
package eventq
