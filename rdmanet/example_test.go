package rdmanet_test

import (
	"encoding/binary"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"time"

	"github.com/goverbs/goverbs/rdmanet"
)

func ExampleListen() {
	l, err := rdmanet.Listen("rdma", ":7471")
	if err != nil {
		log.Fatal(err)
	}
	for {
		c, err := l.Accept()
		if err != nil {
			log.Fatal(err)
		}
		go func() {
			defer c.Close()
			_, _ = io.Copy(c, c)
		}()
	}
}

func ExampleDial() {
	c, err := rdmanet.Dial("rdma", "192.0.2.2:7471")
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	fmt.Fprintln(c, "hello")
	if err := c.CloseWrite(); err == nil {
		_, _ = io.Copy(os.Stdout, c)
	}
}

func ExampleDialer() {
	dialer := rdmanet.Dialer{Timeout: 5 * time.Second, Options: rdmanet.Options{ReadBuffer: 1 << 20}}
	client := http.Client{Transport: &http.Transport{DialContext: dialer.DialContext}}
	resp, err := client.Get("http://192.0.2.2:8080/")
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status)
}

func ExampleConn_BorrowWrite() {
	c, err := rdmanet.Dial("rdma", "192.0.2.2:7471")
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	// Build the message where the device will read it.
	out, err := c.BorrowWrite(8)
	if err != nil {
		return
	}
	binary.BigEndian.PutUint64(out, 42)
	if _, err := c.ReturnWrite(len(out)); err != nil {
		return
	}

	// Look at the answer where the device put it.
	in, err := c.BorrowRead()
	if err != nil {
		return
	}
	fmt.Printf("%x\n", in)
	_ = c.ReturnRead(len(in))
}
