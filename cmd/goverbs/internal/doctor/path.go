package doctor

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/goverbs/goverbs/cmd/goverbs/internal/peering"
	"github.com/goverbs/goverbs/uverbs"
)

// The two sides of a test of a path take the same steps, and at each they swap one line of JSON.
const (
	protocol    = "goverbs-doctor/1"
	longestLine = 64 << 10
	path        = "path"
	smallestMTU = 256
)

type message struct {
	Protocol string
	Port     *portProfile     `json:",omitempty"`
	Endpoint *uverbs.Endpoint `json:",omitempty"`
	Error    string           `json:",omitempty"`
}

// A portProfile is what a side tells of its port.
type portProfile struct {
	Link    uverbs.LinkLayer
	MTU     int
	Addr    netip.Addr
	GIDType uverbs.GIDType
	PKeys   []uverbs.PKey
}

type dialogue struct {
	conn  net.Conn
	lines *bufio.Scanner
	err   error // of the connection
}

// swap returns the zero message once the connection has failed.
func (d *dialogue) swap(own message, failure error) (peer message) {
	if d.err != nil {
		return peer
	}
	if own.Protocol = protocol; failure != nil {
		own.Error = failure.Error()
	}
	const silence = 30 * time.Second
	switch d.err = cmp.Or(d.conn.SetDeadline(time.Now().Add(silence)), json.NewEncoder(d.conn).Encode(own)); {
	case d.err != nil:
	case !d.lines.Scan():
		d.err = fmt.Errorf("the peer has gone: %w", cmp.Or(d.lines.Err(), io.ErrUnexpectedEOF))
	case json.Unmarshal(d.lines.Bytes(), &peer) != nil || peer.Protocol != protocol:
		d.err, peer = errors.New("the peer is not 'goverbs doctor' of this version"), message{}
	}
	return peer
}

// ExaminePath tests the way to a peer that does the same at the other end of conn.
func ExaminePath(ctx context.Context, o peering.Options, conn net.Conn) ([]Finding, error) {
	d := &dialogue{conn: conn, lines: bufio.NewScanner(conn)}
	d.lines.Buffer(nil, longestLine)
	side, err := o.Open(conn, netip.Addr{})
	if err != nil {
		d.swap(message{}, err)
		return nil, err
	}
	defer side.Close()
	own := &portProfile{Link: side.Port.LinkLayer, MTU: side.Port.MTU, Addr: side.GID.Addr, GIDType: side.GID.Type}
	if own.Link == uverbs.LinkInfiniBand {
		own.PKeys, _ = side.Device.PKeys(side.Port.Number) // Without them, the packets still tell.
	}
	answer := d.swap(message{Port: own}, nil)
	peer := answer.Port
	if peer == nil {
		return nil, cmp.Or(d.err, fmt.Errorf("the peer failed: %q", answer.Error))
	}
	findings := compare(own, peer)
	if Failures(findings) == 0 {
		findings = append(findings, d.findMTU(ctx, side, min(own.MTU, peer.MTU)))
	}
	return findings, cmp.Or(ctx.Err(), d.err)
}

func compare(own, peer *portProfile) []Finding {
	check := func(name, detail string, good bool, remedy string) Finding {
		if good {
			return Finding{OK, path, name, detail, ""}
		}
		return Finding{Failure, path, name, detail, remedy}
	}
	const choose = "choose others with -d and -g; 'goverbs devices' lists them"
	findings := []Finding{
		check("link", fmt.Sprintf("%s here, %s there", own.Link, peer.Link), own.Link == peer.Link, choose),
		check("addresses", fmt.Sprintf("%s here, %s there", own.Addr, peer.Addr), own.Addr.Is4() == peer.Addr.Is4(),
			choose),
		check("GID types", fmt.Sprintf("%s here, %s there", own.GIDType, peer.GIDType), own.GIDType == peer.GIDType,
			choose),
	}
	if len(own.PKeys) == 0 || len(peer.PKeys) == 0 {
		return findings
	}
	talk := func(a, b uverbs.PKey) bool { return a&^fullMember == b&^fullMember && (a|b)&fullMember != 0 }
	usable := slices.DeleteFunc(slices.Clone(own.PKeys), func(a uverbs.PKey) bool {
		return !slices.ContainsFunc(peer.PKeys, func(b uverbs.PKey) bool { return talk(a, b) })
	})
	here, there := defaultPKey(own.PKeys), defaultPKey(peer.PKeys)
	return append(findings, check("P_Keys", fmt.Sprintf("QPs take %#x here, %#x there", uint16(here), uint16(there)),
		talk(here, there),
		"set QPConfig.PKey on both sides; of this port's keys, these reach the peer: "+listPKeys(usable)))
}

// findMTU tries ever smaller packets, until one passes both ways.
func (d *dialogue) findMTU(ctx context.Context, side *peering.Side, most int) Finding {
	var err error
	for mtu := most; mtu >= smallestMTU && ctx.Err() == nil && d.err == nil; mtu /= 2 {
		if err = d.try(ctx, side, mtu); err != nil {
			continue
		}
		if mtu == most {
			return Finding{OK, path, "MTU", fmt.Sprintf("%d bytes pass both ways", mtu), ""}
		}
		return Finding{
			Failure, path, "MTU", fmt.Sprintf("the ports take %d bytes, and only %d pass", most, mtu),
			fmt.Sprintf("raise the MTU of the switches, or set MTU to %d in QPConfig or rdmanet.Options", mtu),
		}
	}
	return Finding{
		Failure, path, "MTU", fmt.Sprint("no packet passes: ", err),
		"on Ethernet, allow UDP port 4791 and check the routes between the two addresses",
	}
}

// try swaps three messages whatever goes wrong, so that the sides stay in step.
func (d *dialogue) try(ctx context.Context, side *peering.Side, mtu int) error {
	const swapsOfPass = 2
	swaps := 0
	err := pass(ctx, side, mtu, func(own uverbs.Endpoint) (uverbs.Endpoint, error) {
		swaps++
		peer := d.swap(message{Endpoint: &own}, nil)
		if peer.Endpoint == nil {
			return own, cmp.Or(d.err, fmt.Errorf("the peer failed: %q", peer.Error))
		}
		return *peer.Endpoint, nil
	})
	for ; swaps < swapsOfPass; swaps++ {
		d.swap(message{}, err)
	}
	if verdict := d.swap(message{}, err); err == nil && verdict.Error != "" {
		return fmt.Errorf("the peer failed: %q", verdict.Error)
	}
	return cmp.Or(err, d.err)
}
