package uverbs_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"log"
	"net/netip"

	"github.com/goverbs/goverbs/eventq"
	"github.com/goverbs/goverbs/uverbs"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

// loopback returns a QP that is connected to itself.
func loopback(dev *uverbs.Device) (*uverbs.PD, *uverbs.CQ, *uverbs.QP) {
	pd := must(dev.AllocPD())
	cq := must(dev.CreateCQ(uverbs.CQConfig{}))
	qp := must(pd.CreateQP(uverbs.QPConfig{SendCQ: cq}))
	check(qp.Connect(must(qp.Endpoint()), uverbs.ConnectOptions{}))
	return pd, cq, qp
}

// Two queue pairs connect and pass a message. Between two hosts, each sends the
// other its marshalled Endpoint.
func Example() {
	dev := must(uverbs.Open(""))
	defer dev.Close()
	pd := must(dev.AllocPD())
	sent, received := must(dev.CreateCQ(uverbs.CQConfig{})), must(dev.CreateCQ(uverbs.CQConfig{}))
	client := must(pd.CreateQP(uverbs.QPConfig{SendCQ: sent}))
	server := must(pd.CreateQP(uverbs.QPConfig{RecvCQ: received}))

	inbox := must(pd.Alloc(4096, uverbs.AccessLocalWrite))
	check(server.PostRecv(1, inbox.Local()))

	check(client.Connect(must(server.Endpoint()), uverbs.ConnectOptions{}))
	check(server.Connect(must(client.Endpoint()), uverbs.ConnectOptions{}))

	b := client.Begin()
	b.SendInline(2, 0, []byte("hello"))
	check(b.Commit())

	c := must(received.Next(context.Background()))
	fmt.Printf("%s\n", c.Payload(inbox.Bytes()))
	// Prints: hello
}

// One doorbell posts a write, an atomic and a read. Only the last is signalled,
// and its completion stands for all three.
func ExampleQP_Begin() {
	dev := must(uverbs.Open(""))
	defer dev.Close()
	pd, cq, qp := loopback(dev)
	counter := must(pd.Alloc(8, uverbs.AccessRemoteWrite|uverbs.AccessRemoteRead|uverbs.AccessRemoteAtomic)).Remote()
	results := must(pd.Alloc(16, uverbs.AccessLocalWrite))

	b := qp.Begin()
	defer b.Abort()
	b.WriteInline(1, counter, uverbs.Unsignaled, binary.NativeEndian.AppendUint64(nil, 40))
	b.FetchAdd(2, counter, 2, uverbs.Unsignaled, results.Section(0, 8))
	b.Read(3, counter, uverbs.Fence, results.Section(8, 8))
	check(b.Commit())

	must(cq.Next(context.Background()))
	fmt.Println(binary.NativeEndian.Uint64(results.Bytes()), binary.NativeEndian.Uint64(results.Bytes()[8:]))
	// Prints: 40 42
}

// A UD queue pair addresses each request, and receives behind a header.
func ExampleBatch_To() {
	dev := must(uverbs.Open(""))
	defer dev.Close()
	pd := must(dev.AllocPD())
	cq := must(dev.CreateCQ(uverbs.CQConfig{}))
	qp := must(pd.CreateQP(uverbs.QPConfig{Type: uverbs.UD, SendCQ: cq}))
	check(qp.Activate())
	inbox := must(pd.Alloc(uverbs.UDHeaderSize+256, uverbs.AccessLocalWrite))
	check(qp.PostRecv(1, inbox.Local()))

	peer := must(qp.Endpoint())
	b := qp.Begin()
	b.To(peer.Dest(must(pd.CreateAH(peer.Path()))))
	b.SendInline(2, uverbs.Unsignaled, []byte("ping"))
	check(b.Commit())

	c := must(cq.Next(context.Background()))
	fmt.Printf("%s\n", c.Payload(inbox.Bytes()))
	// Prints: ping
}

// A buffer's ID is the id of its receive, so the completion leads back to it.
func ExamplePool() {
	dev := must(uverbs.Open(""))
	defer dev.Close()
	pd, cq, qp := loopback(dev)
	pool := must(uverbs.NewPool(must(pd.Alloc(16*1024, uverbs.AccessLocalWrite)), 1024))
	for buf, ok := pool.Get(); ok; buf, ok = pool.Get() {
		check(qp.PostRecv(buf.ID(), buf.Local()))
	}

	b := qp.Begin()
	b.SendInline(0, uverbs.Unsignaled, []byte("pooled"))
	check(b.Commit())

	c := must(cq.Next(context.Background()))
	buf, _ := pool.Lookup(c.ID())
	fmt.Printf("%s\n", c.Payload(buf.Bytes()))
	check(pool.Put(buf))
	// Prints: pooled
}

// Draining gives every outstanding buffer back before the QP is closed.
func ExampleQP_Drain() {
	dev := must(uverbs.Open(""))
	defer dev.Close()
	pd, _, qp := loopback(dev)
	check(qp.PostRecv(7, must(pd.Alloc(64, uverbs.AccessLocalWrite)).Local()))

	for _, c := range must(qp.Drain(context.Background())) {
		fmt.Println(c.Op(), c.ID(), c.Status())
	}
	check(qp.Close())
	// Prints: Recv 7 flushed
}

func ExampleDevice_Notify() {
	events := must(eventq.New[uverbs.Event](64))
	defer events.Close()
	dev := must(uverbs.Open(""))
	defer dev.Close()
	check(dev.Notify(events))

	for {
		event := must(events.Wait(context.Background()))
		fmt.Println(event)
		if event.Type == uverbs.EventDeviceLost {
			return
		}
	}
}

func ExampleRouteTo() {
	route := must(uverbs.RouteTo(netip.MustParseAddr("192.0.2.2")))
	dev := must(uverbs.Open(route.Device))
	defer dev.Close()
	cq := must(dev.CreateCQ(uverbs.CQConfig{}))
	qp := must(must(dev.AllocPD()).CreateQP(uverbs.QPConfig{SendCQ: cq, Port: route.Port, Source: route.Source}))
	fmt.Println(must(qp.Endpoint()))
}
