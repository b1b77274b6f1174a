// Package driver is the contract between package uverbs and whatever stands
// behind it: a provider on the running kernel, or a fabric in the process.
//
// uverbs validates arguments, orders lifetimes, takes the locks, waits and
// words the errors. A provider carries out the verbs and owns the rings. It may
// rely on what these comments promise and need not check it again, but it
// trusts nothing that it reads from a ring.
//
// A provider for a kernel driver embeds the defaults of internal/sys/kernel,
// and overrides the verbs that need a payload or a ring. This package does not
// import that layer.
//
// A verb fails with the errno that Linux would give, because uverbs explains
// those, or with an error that wraps [errors.ErrUnsupported] or one of this
// package's. A verb that fails leaves nothing behind.
//
// Methods of [Host] and [Device] may be called concurrently. So may the three
// sides of the data path: one [SendQueue], one [RecvQueue] and one [CQ] each run
// under a lock of their own. No method of an object overlaps its Destroy.
package driver
