// Package mrcache keeps memory registrations for reuse, for programs that move
// buffers they do not own. A program that owns its buffers is better served by
// registering them once, with [uverbs.PD.Alloc].
//
// [Cache.Acquire] returns a [Region] for any []byte, and registers it only if
// no earlier registration serves. The danger of any such cache is memory that
// is unmapped and mapped again: the old registration still succeeds, on the
// old pages. Here,
//
//   - Go's own memory is always cached, and is safe because the cache keeps it
//     alive;
//   - other memory (from mmap or C) is cached only as [Config.Mappings] says.
//
// The [Notifier], which tells the cache of unmappings, can also be used alone.
package mrcache
