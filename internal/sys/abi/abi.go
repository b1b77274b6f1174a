// Package abi holds the structs and constants that Linux and RDMA devices share with user space,
// as laid out on little-endian 64-bit machines.
//
// Every file but this one is written by tools/gen. Each declaration carries its C name in a
// comment. A union is opaque storage whose methods point to its members; of an anonymous union,
// the first member that fills it is an ordinary field. Flexible arrays are left out.
package abi

import "math/bits"

// BE16 is a 16-bit integer stored in big-endian order.
type BE16 uint16

// BE32 is a 32-bit integer stored in big-endian order.
type BE32 uint32

// BE64 is a 64-bit integer stored in big-endian order.
type BE64 uint64

// ToBE16 returns the big-endian form of v.
func ToBE16(v uint16) BE16 { return BE16(bits.ReverseBytes16(v)) }

// ToBE32 returns the big-endian form of v.
func ToBE32(v uint32) BE32 { return BE32(bits.ReverseBytes32(v)) }

// ToBE64 returns the big-endian form of v.
func ToBE64(v uint64) BE64 { return BE64(bits.ReverseBytes64(v)) }

// Get returns the number that b stands for.
func (b BE16) Get() uint16 { return bits.ReverseBytes16(uint16(b)) }

// Get returns the number that b stands for.
func (b BE32) Get() uint32 { return bits.ReverseBytes32(uint32(b)) }

// Get returns the number that b stands for.
func (b BE64) Get() uint64 { return bits.ReverseBytes64(uint64(b)) }
