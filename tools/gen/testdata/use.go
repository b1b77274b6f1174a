// This program prints the bytes of values of the types generated from toy.spec.
package main

import (
	"fmt"
	"unsafe"

	"toy/abi"
)

func dump[T any](v *T) {
	fmt.Printf("%T %x\n", *v, unsafe.Slice((*byte)(unsafe.Pointer(v)), unsafe.Sizeof(*v)))
}

func main() {
	dump(&abi.CreateQPResp{Port: 1, Handle: 2, Delta: -1})
	dump(&abi.Packed{A: 1, B: [4]byte{2, 3, 4, 5}, C: 6, D: 7})

	order := abi.Order{A: abi.ToBE16(0x102), B: abi.ToBE32(0x304), C: abi.ToBE64(0x506)}
	dump(&order)
	fmt.Printf("%x %x %x\n", order.A.Get(), order.B.Get(), order.C.Get())

	unions := abi.Unions{Kind: 1, Whole: 0xaaaaaaaa}
	*unions.Small(), *unions.High() = 2, 3
	unions.WR.RDMA().Addr, unions.WR.Raw()[8] = 4, 5
	dump(&unions)

	var bits abi.Bits
	bits.SetHigh(5)
	bits.SetMiddle(3)
	bits.SetLow(0xff)
	bits.SetMiddle(0)
	bits.SetNext(9)
	dump(&bits)
	fmt.Println(bits.Low(), bits.Middle(), bits.High(), bits.Next())

	fmt.Println(unsafe.Sizeof(abi.Outer{}), unsafe.Sizeof(abi.Ring{}), unsafe.Alignof(unions.WR))
	fmt.Printf("%T %[1]d %d %d %x\n", abi.StateRTS, abi.Negative, abi.Next, uint64(abi.Top))
	fmt.Printf("%x %x %d %x\n", abi.Request, abi.SecondID, abi.Depth, abi.Mask)
}
