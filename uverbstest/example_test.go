package uverbstest_test

import (
	"errors"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/goverbs/goverbs/rdmanet"
	"github.com/goverbs/goverbs/uverbstest"
)

// A test of a stream that loses its network.
func Example() {
	test := func(t *testing.T) {
		fabric := uverbstest.New(t, uverbstest.Config{})
		server, client := fabric.Host("192.0.2.1"), fabric.Host("192.0.2.2")

		listener, err := (&rdmanet.ListenConfig{Host: server}).Listen(t.Context(), "rdma", ":80")
		if err != nil {
			t.Fatal(err)
		}
		defer listener.Close()
		conn, err := (&rdmanet.Dialer{Host: client}).DialRDMA(t.Context(), "rdma", "192.0.2.1:80")
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()

		fabric.Partition(server, client)
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, syscall.ETIMEDOUT) {
			t.Errorf("Read = %v, want a timeout", err)
		}
	}
	_ = func(t *testing.T) { synctest.Test(t, test) } // In a bubble, the 17 s take no real time.
}
