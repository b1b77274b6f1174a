// Command dctarget fetches an object the way S3-over-RDMA clients do, on a
// ConnectX. The client offers a buffer behind a passive DC target and names it
// in an HTTP header. The server writes the object there before it answers.
// Here both run in one process.
//
//	dctarget FILE
package main

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"

	"github.com/goverbs/goverbs/uverbs"
)

const maxObject = 1 << 20

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: dctarget FILE")
	}
	server := httptest.NewServer(object{path: os.Args[1]})
	err := fetch(uverbs.Host{}, server.URL, os.Stdout)
	server.Close()
	if err != nil {
		log.Fatal(err)
	}
}

// withDevice runs f with a PD and a CQ, and then closes all that it made.
func withDevice(host uverbs.Host, f func(*uverbs.PD, *uverbs.CQ) error) error {
	dev, err := host.Open("")
	if err != nil {
		return err
	}
	defer dev.Close()
	pd, err := dev.AllocPD()
	if err != nil {
		return err
	}
	cq, err := dev.CreateCQ(uverbs.CQConfig{})
	if err != nil {
		return err
	}
	return f(pd, cq)
}

// fetch is the client. It posts nothing and polls nothing.
func fetch(host uverbs.Host, url string, out io.Writer) error {
	return withDevice(host, func(pd *uverbs.PD, cq *uverbs.CQ) error {
		target, err := newTarget(pd, cq)
		if err != nil {
			return err
		}
		buf, err := pd.Alloc(maxObject, uverbs.AccessRemoteWrite)
		if err != nil {
			return err
		}
		request, err := http.NewRequest(http.MethodGet, url, http.NoBody)
		if err != nil {
			return err
		}
		request.Header.Set("Rdma-Endpoint", target.String())
		request.Header.Set("Rdma-Buffer", buf.Remote().String())
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		size, err := strconv.Atoi(response.Header.Get("Rdma-Bytes"))
		if err != nil || size < 0 || size > maxObject {
			reason, _ := io.ReadAll(response.Body)
			return fmt.Errorf("%s: %s", response.Status, reason)
		}
		_, err = out.Write(buf.Section(0, size).Bytes())
		return err
	})
}

func newTarget(pd *uverbs.PD, cq *uverbs.CQ) (uverbs.Endpoint, error) {
	srq, err := pd.CreateSRQ(uverbs.SRQConfig{Depth: 1})
	if err != nil {
		return uverbs.Endpoint{}, err
	}
	var key [8]byte
	_, _ = rand.Read(key[:]) // it never fails
	qp, err := pd.CreateQP(uverbs.QPConfig{Type: uverbs.DCTarget, RecvCQ: cq, SRQ: srq,
		DCKey: binary.BigEndian.Uint64(key[:])})
	if err == nil {
		err = qp.Activate()
	}
	if err != nil {
		return uverbs.Endpoint{}, err
	}
	return qp.Endpoint()
}

// An object is a file to serve. A real server would keep its
// device and a few initiators for all its clients.
type object struct {
	host uverbs.Host
	path string
}

func (o object) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	data, err := os.ReadFile(o.path)
	if err == nil {
		err = withDevice(o.host, func(pd *uverbs.PD, cq *uverbs.CQ) error { return deliver(r, pd, cq, data) })
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Rdma-Bytes", strconv.Itoa(len(data)))
}

func deliver(r *http.Request, pd *uverbs.PD, cq *uverbs.CQ, data []byte) error {
	var client uverbs.Endpoint
	var buf uverbs.Remote
	err := errors.Join(client.UnmarshalText([]byte(r.Header.Get("Rdma-Endpoint"))),
		buf.UnmarshalText([]byte(r.Header.Get("Rdma-Buffer"))))
	if err != nil || len(data) == 0 {
		return err
	}
	source, err := pd.Register(data, 0)
	if err != nil {
		return err
	}
	ah, err := pd.CreateAH(client.Path())
	if err != nil {
		return err
	}
	qp, err := pd.CreateQP(uverbs.QPConfig{Type: uverbs.DCInitiator, SendCQ: cq})
	if err == nil {
		err = qp.Activate()
	}
	if err != nil {
		return err
	}
	b := qp.Begin()
	b.To(client.Dest(ah))
	b.Write(0, buf, 0, source.Local())
	if err := b.Commit(); err != nil {
		return err
	}
	_, err = cq.Next(r.Context())
	return err
}
