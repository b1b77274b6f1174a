// Command filecopy copies a file by RDMA write, over a connection made by IP
// address, and checks it with SHA-256.
//
//	filecopy receive HOST:PORT FILE
//	filecopy send    HOST:PORT FILE
//
// The receiver offers a ring of chunks. The sender writes into them in turn,
// with each length as immediate data, and gets an empty message back for each
// chunk that is free again. At the end the two swap their checksums.
package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"

	"github.com/goverbs/goverbs/rdmacm"
	"github.com/goverbs/goverbs/uverbs"
)

const (
	chunks    = 4
	chunkSize = 256 << 10
	sumSize   = 32
)

func main() {
	log.SetFlags(0)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := errors.New("usage: filecopy send|receive HOST:PORT FILE")
	if len(os.Args) == 4 && os.Args[1] == "send" {
		err = send(ctx, uverbs.Host{}, os.Args[2], os.Args[3])
	} else if len(os.Args) == 4 && os.Args[1] == "receive" {
		err = receive(ctx, uverbs.Host{}, os.Args[2], os.Args[3])
	}
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

// A side is what sender and receiver both have.
type side struct {
	cq          *uverbs.CQ
	qp          *uverbs.QP
	ring, inbox *uverbs.MR
}

func newSide(dev *uverbs.Device, route rdmacm.Route, ringAccess uverbs.Access) (s side, err error) {
	pd, err := dev.AllocPD()
	if err != nil {
		return s, err
	}
	if s.ring, err = pd.Alloc(chunks*chunkSize, ringAccess); err != nil {
		return s, err
	}
	if s.inbox, err = pd.Alloc(sumSize, uverbs.AccessLocalWrite); err != nil {
		return s, err
	}
	if s.cq, err = dev.CreateCQ(uverbs.CQConfig{}); err != nil {
		return s, err
	}
	s.qp, err = pd.CreateQP(uverbs.QPConfig{SendCQ: s.cq, Port: route.Port})
	// Only the checksum carries bytes, so all receives can share a buffer.
	for i := 0; i <= chunks && err == nil; i++ {
		err = s.qp.PostRecv(0, s.inbox.Local())
	}
	return s, err
}

func (s side) chunk(n, length int) uverbs.Local {
	return s.ring.Section(n%chunks*chunkSize, chunkSize).Section(0, length)
}

// message waits for the peer's next message, and replaces its receive.
func (s side) message(ctx context.Context) (uverbs.Completion, error) {
	for {
		c, err := s.cq.Next(ctx)
		if err != nil {
			return c, err
		}
		if c.Op().IsRecv() {
			return c, s.qp.PostRecv(0, s.inbox.Local())
		}
	}
}

// explain replaces a flushed request, which is only a symptom, with the end of the connection.
func explain(conn *rdmacm.Conn, err error) error {
	if errors.Is(err, uverbs.ErrFlushed) {
		return cmp.Or(conn.Err(), err)
	}
	return err
}

func (s side) say(data []byte) error {
	b := s.qp.Begin()
	b.SendInline(0, 0, data)
	return b.Commit()
}

// compare closes the QP first, since the inbox is the device's while receives are posted on it.
func (s side) compare(sum []byte) error {
	if err := s.qp.Close(); err != nil {
		return err
	}
	if !bytes.Equal(sum, s.inbox.Bytes()) {
		return fmt.Errorf("the checksum is %x here and %x at the peer", sum, s.inbox.Bytes())
	}
	fmt.Printf("sha256 %x\n", sum)
	return nil
}
