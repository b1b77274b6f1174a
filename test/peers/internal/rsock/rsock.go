// Package rsock is a pair of librdmacm's rsockets, with their timed loops.
package rsock

/*
#cgo CFLAGS: -O2 -Wall
#cgo LDFLAGS: -lrdmacm
#include <arpa/inet.h>
#include <errno.h>
#include <rdma/rsocket.h>

static struct sockaddr_in address(int port)
{
	return (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port),
		.sin_addr.s_addr = inet_addr("192.0.2.1")};
}

static int listen_on(int port)
{
	struct sockaddr_in at = address(port);
	int fd = rsocket(AF_INET, SOCK_STREAM, 0);
	return fd < 0 || rbind(fd, (struct sockaddr *)&at, sizeof(at)) || rlisten(fd, 1) ? -1 : fd;
}

static int dial(int port)
{
	struct sockaddr_in at = address(port);
	int fd = rsocket(AF_INET, SOCK_STREAM, 0);
	return fd < 0 || rconnect(fd, (struct sockaddr *)&at, sizeof(at)) ? -1 : fd;
}

// These return how many of n calls moved all their bytes. Nothing else runs meanwhile, so none may wait.
static int sends(int fd, char *data, int size, int n)
{
	int i = 0;
	while (i < n && rsend(fd, data, size, MSG_DONTWAIT) == size)
		i++;
	return i;
}

static int receives(int fd, char *data, int size, int n)
{
	int i = 0;
	while (i < n && rrecv(fd, data, size, MSG_DONTWAIT) == size)
		i++;
	return i;
}
*/
import "C"

import (
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
)

// A Socket is never closed, since that would wait for a card which no longer runs.
type Socket C.int

// Pair connects two sockets through a port.
func Pair(tb testing.TB, port int) (client, server Socket) {
	tb.Helper()
	listener, err := C.listen_on(C.int(port))
	require.GreaterOrEqual(tb, listener, C.int(0), "listen: %v", err)
	accepted := make(chan C.int)
	go func() { accepted <- C.raccept(listener, nil, nil) }()
	fd, err := C.dial(C.int(port))
	require.GreaterOrEqual(tb, fd, C.int(0), "connect: %v", err)
	client, server = Socket(fd), Socket(<-accepted)
	require.GreaterOrEqual(tb, server, Socket(0), "accept")
	return client, server
}

// Send sends data n times, and returns how often all of it went.
func (s Socket) Send(data []byte, n int) int {
	return int(C.sends(C.int(s), (*C.char)(unsafe.Pointer(&data[0])), C.int(len(data)), C.int(n)))
}

// Receive fills data n times, and returns how often it did.
func (s Socket) Receive(data []byte, n int) int {
	return int(C.receives(C.int(s), (*C.char)(unsafe.Pointer(&data[0])), C.int(len(data)), C.int(n)))
}
