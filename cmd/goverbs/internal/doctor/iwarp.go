package doctor

import (
	"context"
	"errors"
	"io"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/goverbs/goverbs/rdmanet"
	"github.com/goverbs/goverbs/uverbs"
)

// checkIWARP stands in for checkLoopback where QPs have no Endpoints. It passes a line over a stream from one of the
// port's addresses to itself.
func checkIWARP(ctx context.Context, gids []uverbs.GID) Finding {
	i := slices.IndexFunc(gids, func(g uverbs.GID) bool { return !g.Addr.IsLinkLocalUnicast() })
	if i < 0 {
		return Finding{Verdict: Warning, Check: "loopback", Detail: "not tried, for want of a routable address"}
	}
	if err := passStream(ctx, netip.AddrPortFrom(gids[i].Addr, 0)); err != nil {
		return Finding{Verdict: Failure, Check: "loopback", Detail: err.Error(),
			Remedy: "see dmesg; iWARP runs on TCP, so the firewall must let any port through"}
	}
	return Finding{Verdict: OK, Check: "loopback", Detail: "a stream over iWARP was verified"}
}

func passStream(ctx context.Context, own netip.AddrPort) error {
	const line = "goverbs doctor\n"
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	l, err := new(rdmanet.ListenConfig).Listen(ctx, "rdma", own.String())
	if err != nil {
		return err
	}
	defer l.Close()
	client, err := (&rdmanet.Dialer{LocalAddr: own}).DialRDMA(ctx, "rdma", l.Addr().String())
	if err != nil {
		return err
	}
	defer client.Close()
	server, err := l.AcceptRDMA(ctx)
	if err != nil {
		return err
	}
	defer server.Close()
	_, err = io.WriteString(client, line)
	if err = errors.Join(err, client.CloseWrite(), server.SetDeadline(time.Now().Add(patience))); err != nil {
		return err
	}
	var got strings.Builder
	if _, err = io.Copy(&got, server); err == nil && got.String() != line {
		err = errors.New("the bytes that arrived are not those that were sent")
	}
	return err
}
