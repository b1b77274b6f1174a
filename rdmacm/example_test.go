package rdmacm_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/netip"

	"github.com/goverbs/goverbs/rdmacm"
	"github.com/goverbs/goverbs/uverbs"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func ExampleResolve() {
	ctx := context.Background()
	conn := must(rdmacm.Resolve(ctx, "192.0.2.2:7471", rdmacm.Config{}))
	defer conn.Close()

	dev := must(uverbs.Open(conn.Route().Device))
	defer dev.Close()
	cq := must(dev.CreateCQ(uverbs.CQConfig{}))
	qp := must(must(dev.AllocPD()).CreateQP(uverbs.QPConfig{SendCQ: cq, Port: conn.Route().Port}))

	if err := conn.Connect(ctx, qp, rdmacm.Params{PrivateData: []byte("v1")}); err != nil {
		if no, ok := errors.AsType[*rdmacm.RejectError](err); ok {
			fmt.Println("rejected:", no.Reason)
		}
		return
	}
	b := qp.Begin()
	b.SendInline(1, 0, []byte("hello"))
	if err := b.Commit(); err == nil {
		fmt.Println(cq.Next(ctx))
	}
}

func ExampleListen() {
	ctx := context.Background()
	l := must(rdmacm.Listen(ctx, ":7471", rdmacm.Config{}))
	defer l.Close()
	req := must(l.Next(ctx))
	defer req.Close()

	dev := must(uverbs.Open(req.Route().Device))
	defer dev.Close()
	pd, cq := must(dev.AllocPD()), must(dev.CreateCQ(uverbs.CQConfig{}))
	qp := must(pd.CreateQP(uverbs.QPConfig{SendCQ: cq, Port: req.Route().Port}))
	inbox := must(pd.Alloc(4096, uverbs.AccessLocalWrite))
	if err := qp.PostRecv(1, inbox.Local()); err != nil {
		return
	}
	conn := must(req.Accept(ctx, qp, rdmacm.Params{}))
	defer conn.Close()

	switch c, err := cq.Next(ctx); {
	case errors.Is(err, uverbs.ErrFlushed):
		fmt.Println("the connection has ended:", conn.Err())
	case err == nil:
		fmt.Printf("%s\n", c.Payload(inbox.Bytes()))
	}
}

func ExampleDatagram_Join() {
	ctx := context.Background()
	group := must(rdmacm.ResolveDatagram(ctx, "239.1.2.3:0",
		rdmacm.Config{Source: netip.MustParseAddrPort("192.0.2.1:0")}))
	defer group.Close()

	dev := must(uverbs.Open(group.Route().Device))
	defer dev.Close()
	pd, cq := must(dev.AllocPD()), must(dev.CreateCQ(uverbs.CQConfig{}))
	qp := must(pd.CreateQP(uverbs.QPConfig{Type: uverbs.UD, SendCQ: cq, Port: group.Route().Port}))
	target := must(group.Join(ctx, qp, rdmacm.JoinOptions{SendOnly: true}))

	b := qp.Begin()
	b.To(uverbs.Dest{AH: must(pd.CreateAH(target.Path)), QP: target.QP, QKey: target.QKey})
	b.SendInline(1, 0, []byte("hello, all"))
	if err := b.Commit(); err == nil {
		fmt.Println(cq.Next(ctx))
	}
}

func ExampleReason() {
	fmt.Println(rdmacm.ReasonNoListener)
	// Output: nothing listens on that port
}
