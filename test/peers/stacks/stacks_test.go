//go:build integration

package stacks

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/nettest"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/interop/grpc_testing"

	"github.com/goverbs/goverbs/rdmanet"
	"github.com/goverbs/goverbs/test/internal/guest"
	"github.com/goverbs/goverbs/test/internal/rig"
)

func listen(t *testing.T) *rdmanet.Listener {
	l := rig.Must(rdmanet.Listen("rdma", netip.AddrPortFrom(guest.B.IPv4, 0).String()))(t)
	t.Cleanup(func() { require.NoError(t, l.Close()) })
	return l
}

func TestConn(t *testing.T) {
	l := listen(t)
	nettest.TestConn(t, func() (net.Conn, net.Conn, func(), error) {
		client, err := rdmanet.Dial("rdma", l.Addr().String())
		if err != nil {
			return nil, nil, nil, err
		}
		server, err := l.Accept()
		return client, server, func() { client.Close(); server.Close() }, err
	})
}

func TestHTTP(t *testing.T) {
	for _, c := range []struct {
		name, proto   string
		secure, http2 bool
	}{{"plain", "HTTP/1.1", false, false}, {"TLS", "HTTP/1.1", true, false}, {"HTTP2", "HTTP/2.0", true, true}} {
		t.Run(c.name, func(t *testing.T) {
			server := &httptest.Server{Listener: listen(t), EnableHTTP2: c.http2, Config: &http.Server{
				Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					body, _ := io.ReadAll(r.Body)
					w.Header().Set("Peer", r.RemoteAddr)
					_, _ = io.Copy(w, io.LimitReader(bytes.NewReader(body), int64(len(body))))
				}),
			}}
			transport := &http.Transport{DialContext: new(rdmanet.Dialer).DialContext, ForceAttemptHTTP2: c.http2}
			if c.secure {
				server.StartTLS()
				transport.TLSClientConfig = trusting(server)
			} else {
				server.Start()
			}
			defer server.Close()
			defer transport.CloseIdleConnections()

			peers := map[string]bool{}
			for i, size := range []int{0, 1, 5000, 1 << 20, 7} {
				want := rig.Pattern(uint64(i), size)
				req := rig.Must(http.NewRequestWithContext(rig.Context(t), http.MethodPost, server.URL,
					bytes.NewReader(want)))(t)
				resp := rig.Must(transport.RoundTrip(req))(t)
				rig.Same(t, want, rig.Must(io.ReadAll(resp.Body))(t))
				require.NoError(t, resp.Body.Close())
				assert.Equal(t, c.proto, resp.Proto)
				peers[resp.Header.Get("Peer")] = true
			}
			assert.Less(t, len(peers), 5, "no connection was used twice")
		})
	}
}

// trusting checks a test server's certificate, which names example.com.
func trusting(server *httptest.Server) *tls.Config {
	roots := server.Client().Transport.(*http.Transport).TLSClientConfig.RootCAs
	return &tls.Config{RootCAs: roots, ServerName: "example.com"}
}

func TestTLSHalfClose(t *testing.T) {
	// An HTTP server that is never asked lends its certificate.
	lender := &httptest.Server{Listener: listen(t), Config: new(http.Server)}
	lender.StartTLS()
	defer lender.Close()

	l := tls.NewListener(listen(t), &tls.Config{Certificates: lender.TLS.Certificates})
	echoed := rig.Go(func() error {
		c, err := l.Accept()
		if err != nil {
			return err
		}
		defer c.Close()
		return rig.Err(io.Copy(c, c))
	})
	c := tls.Client(rig.Must(rdmanet.Dial("rdma", l.Addr().String()))(t), trusting(lender))
	defer c.Close()
	want := rig.Pattern(1, 1<<20)
	sent := rig.Go(func() error {
		if _, err := c.Write(want); err != nil {
			return err
		}
		return c.CloseWrite()
	})
	rig.Same(t, want, rig.Must(io.ReadAll(c))(t))
	require.NoError(t, rig.Await(t, sent))
	require.NoError(t, rig.Await(t, echoed))
}

type echoService struct {
	grpc_testing.UnimplementedTestServiceServer
}

func (echoService) FullDuplexCall(stream grpc_testing.TestService_FullDuplexCallServer) error {
	for {
		req, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = stream.Send(&grpc_testing.StreamingOutputCallResponse{Payload: req.GetPayload()})
		}
		if err != nil {
			return err
		}
	}
}

func TestStreamingGRPC(t *testing.T) {
	l, server := listen(t), grpc.NewServer()
	grpc_testing.RegisterTestServiceServer(server, echoService{})
	served := rig.Go(func() error { return server.Serve(l) })

	conn := rig.Must(grpc.NewClient("passthrough:///"+l.Addr().String(),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			return new(rdmanet.Dialer).DialContext(ctx, "rdma", address)
		})))(t)
	defer conn.Close()
	stream := rig.Must(grpc_testing.NewTestServiceClient(conn).FullDuplexCall(t.Context()))(t)

	const messages = 100
	body := func(i int) []byte { return rig.Pattern(uint64(i), 1+i*i*13) }
	sent := rig.Go(func() error {
		for i := range messages {
			if err := stream.Send(&grpc_testing.StreamingOutputCallRequest{Payload: &grpc_testing.Payload{Body: body(i)}}); err != nil {
				return fmt.Errorf("message %d: %w", i, err)
			}
		}
		return stream.CloseSend()
	})
	for i := range messages {
		rig.Same(t, body(i), rig.Must(stream.Recv())(t).GetPayload().GetBody())
	}
	require.ErrorIs(t, rig.Err(stream.Recv()), io.EOF)
	require.NoError(t, rig.Await(t, sent))
	server.GracefulStop()
	require.NoError(t, rig.Await(t, served))
}
