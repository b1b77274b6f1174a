// Srdread fetches a file from another host's memory by RDMA read, over EFA's SRD transport.
//
//	srdread -serve FILE :7471    # on one host
//	srdread HOST:7471 > COPY     # on another
//
// The two exchange their addresses over TCP. After that the server's CPU takes no part.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"time"

	"github.com/goverbs/goverbs/uverbs"
)

const (
	pieceSize = 256 << 10
	depth     = 16 // reads in flight
	patience  = time.Minute
)

// An offer is the server's answer to the client's endpoint.
type offer struct {
	Endpoint uverbs.Endpoint
	Memory   uverbs.Remote
}

// A host has what both sides need.
type host struct {
	pd       *uverbs.PD
	cq       *uverbs.CQ
	qp       *uverbs.QP
	endpoint uverbs.Endpoint
}

func main() {
	log.SetFlags(0)
	device := flag.String("device", "", "the EFA device; the first one if empty")
	file := flag.String("serve", "", "offer this `file` to one client")
	flag.Parse()
	if flag.NArg() != 1 {
		log.Fatal("usage: srdread [-device NAME] [-serve FILE] ADDRESS")
	}
	if err := run(*device, *file, flag.Arg(0)); err != nil {
		log.Fatal(err)
	}
}

func run(device, file, address string) error {
	dev, err := uverbs.Open(device)
	if err != nil {
		return err
	}
	defer dev.Close()
	h, err := newHost(dev)
	if err != nil {
		return err
	}
	if file != "" {
		return h.serve(file, address)
	}
	return h.fetch(address)
}

func newHost(dev *uverbs.Device) (h host, err error) {
	if h.pd, err = dev.AllocPD(); err != nil {
		return h, err
	}
	if h.cq, err = dev.CreateCQ(uverbs.CQConfig{}); err != nil {
		return h, err
	}
	if h.qp, err = h.pd.CreateQP(uverbs.QPConfig{Type: uverbs.SRD, SendCQ: h.cq, SendDepth: depth}); err != nil {
		return h, err
	}
	if err = h.qp.Activate(); err != nil {
		return h, err
	}
	h.endpoint, err = h.qp.Endpoint()
	return h, err
}

func (h host) serve(file, address string) error {
	data, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	mr, err := h.pd.Register(data, uverbs.AccessRemoteRead)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	defer listener.Close()
	conn, err := listener.Accept()
	if err != nil {
		return err
	}
	defer conn.Close()

	var client uverbs.Endpoint
	if err := json.NewDecoder(conn).Decode(&client); err != nil {
		return fmt.Errorf("read the client's endpoint: %w", err)
	}
	// An EFA serves reads only to hosts for which it has an address handle.
	if _, err := h.pd.CreateAH(client.Path()); err != nil {
		return err
	}
	if err := json.NewEncoder(conn).Encode(offer{h.endpoint, mr.Remote()}); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, conn) // The client hangs up when it has the data.
	return err
}

func (h host) fetch(address string) error {
	conn, err := net.DialTimeout("tcp", address, patience)
	if err != nil {
		return err
	}
	defer conn.Close()
	var o offer
	if err := errors.Join(json.NewEncoder(conn).Encode(h.endpoint), json.NewDecoder(conn).Decode(&o)); err != nil {
		return fmt.Errorf("exchange addresses: %w", err)
	}
	ah, err := h.pd.CreateAH(o.Endpoint.Path())
	if err != nil {
		return err
	}
	mr, err := h.pd.Alloc(o.Memory.Len(), uverbs.AccessLocalWrite)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if err := h.read(ctx, o.Endpoint.Dest(ah), o.Memory, mr); err != nil {
		return err
	}
	_, err = os.Stdout.Write(mr.Bytes())
	return err
}

// read keeps the send queue full. Pieces end in any order, so only their count says that all
// have arrived.
func (h host) read(ctx context.Context, server uverbs.Dest, from uverbs.Remote, to *uverbs.MR) error {
	done := make([]uverbs.Completion, depth)
	for offset, inFlight := 0, 0; offset < from.Len() || inFlight > 0; {
		b := h.qp.Begin()
		b.To(server)
		for ; offset < from.Len() && inFlight < depth; inFlight++ {
			size := min(pieceSize, from.Len()-offset)
			b.Read(uint64(offset), from.Section(offset, size), 0, to.Section(offset, size))
			offset += size
		}
		if err := b.Commit(); err != nil {
			return err
		}
		n, err := h.cq.Wait(ctx, done)
		if err != nil {
			return err
		}
		for i := range n {
			if err := done[i].Err(); err != nil {
				return err
			}
		}
		inFlight -= n
	}
	return nil
}
