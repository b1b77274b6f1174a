// Package pingpong bounces messages between two QPs. It speaks the protocol of
// ibv_rc_pingpong and its UC, UD and SRQ siblings, in either role.
package pingpong

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"time"

	"github.com/goverbs/goverbs/cmd/goverbs/internal/peering"
	"github.com/goverbs/goverbs/uverbs"
)

// A Transport names one of the stock tools.
type Transport string

// The transports.
const (
	RC  Transport = "rc"
	UC  Transport = "uc"
	UD  Transport = "ud"
	SRQ Transport = "srq" // several RC QPs on one shared receive queue
)

var qpTypes = map[Transport]uverbs.QPType{RC: uverbs.RC, UC: uverbs.UC, UD: uverbs.UD, SRQ: uverbs.RC}

// What the stock tools assume.
const (
	defaultSize   = 4096
	defaultUDSize = 1024
	defaultMTU    = 1024
	defaultQPs    = 16
	qkey          = 0x11111111
	maxSize       = 1 << 30
)

// Config describes one side of a run. Zero for Size, MTU or QPs is the stock tools' default.
type Config struct {
	peering.Options
	Transport  Transport
	Size       int
	Iterations int
	MTU        int
	QPs        int
	Check      bool
}

// Validate checks what can be checked without a device.
func (c *Config) Validate() error {
	_, known := qpTypes[c.Transport]
	switch {
	case !known:
		return fmt.Errorf("unknown transport %q; there are rc, uc, ud and srq", c.Transport)
	case c.Size < 0 || c.Size > maxSize:
		return fmt.Errorf("the size must be from 1 to %d", maxSize)
	case c.Iterations < 1:
		return errors.New("the number of exchanges must be at least 1")
	case c.QPs != 0 && c.Transport != SRQ:
		return errors.New("only the transport srq has several QPs")
	case c.QPs < 0 || c.QPs >= srqAddresses:
		return fmt.Errorf("the number of QPs must be from 1 to %d", srqAddresses-1)
	}
	return nil
}

// session is one side of a run.
type session struct {
	Config
	out   io.Writer
	conn  net.Conn
	slots int // addresses that go over conn each way
	side  *peering.Side
	game  *game
}

// Run plays one side, and reports to out.
func Run(ctx context.Context, config Config, out io.Writer) (err error) {
	s := &session{Config: config, out: out, slots: 1}
	switch s.Transport {
	case SRQ:
		s.QPs, s.slots = cmp.Or(s.QPs, defaultQPs), srqAddresses
	case UD:
		s.Size = cmp.Or(s.Size, defaultUDSize)
	}
	s.QPs, s.Size = cmp.Or(s.QPs, 1), cmp.Or(s.Size, defaultSize)

	if s.conn, err = s.Meet(ctx, func() { fmt.Fprintf(out, "  waiting on TCP port %d\n", s.TCPPort) }); err != nil {
		return err
	}
	defer s.conn.Close()
	defer func() {
		if s.side != nil {
			err = errors.Join(err, s.side.Close())
		}
	}()
	handshake := s.answer
	if s.IsClient() {
		handshake = s.call
	}
	if err := handshake(); err != nil {
		return err
	}
	start := time.Now()
	if err := s.game.play(ctx); err != nil {
		return err
	}
	return s.report(time.Since(start))
}

func (s *session) call() error {
	ours, err := s.prepare(netip.Addr{})
	if err != nil {
		return err
	}
	if err := writeAddresses(s.conn, ours, s.slots); err != nil {
		return err
	}
	theirs, err := readAddresses(s.conn, s.QPs, s.slots)
	if err != nil {
		return err
	}
	if err := s.connect(ours, theirs); err != nil {
		return err
	}
	_, err = io.WriteString(s.conn, doneMessage)
	return err
}

// answer connects before it replies, because the client then sends at once.
func (s *session) answer() error {
	theirs, err := readAddresses(s.conn, s.QPs, s.slots)
	if err != nil {
		return err
	}
	ours, err := s.prepare(theirs[0].addr())
	if err != nil {
		return err
	}
	if err := s.connect(ours, theirs); err != nil {
		return err
	}
	if err := writeAddresses(s.conn, ours, s.slots); err != nil {
		return err
	}
	var done [len(doneMessage)]byte
	if _, err := io.ReadFull(s.conn, done[:]); err != nil {
		return fmt.Errorf("the client did not finish connecting: %w", err)
	}
	if string(done[:]) != doneMessage {
		return errors.New("the client runs another kind of pingpong")
	}
	return nil
}

// prepare opens the device and makes the QPs. peer is the peer's GID, if known.
func (s *session) prepare(peer netip.Addr) (ours []address, err error) {
	if s.side, err = s.Open(s.conn, peer); err != nil {
		return nil, err
	}
	s.MTU = cmp.Or(s.MTU, min(defaultMTU, s.side.Port.MTU))
	if s.game, err = newGame(s.Config, s.side); err != nil {
		return nil, err
	}
	// On InfiniBand a stock tool without -g fails if it is given a GID.
	_, chosen := s.GIDIndex.Get()
	global := chosen || peer.IsValid() || s.side.Port.LinkLayer != uverbs.LinkInfiniBand
	fmt.Fprintf(s.out, "  device:         %s\n", s.side)
	for _, l := range s.game.lanes {
		e, err := l.Endpoint()
		if err != nil {
			return nil, err
		}
		a := address{lid: s.side.Port.LID, qpn: e.QP, psn: e.PSN}
		if global {
			a.gid = s.side.GID.Addr.As16()
		}
		fmt.Fprintf(s.out, "  local address:  %s\n", a)
		ours = append(ours, a)
	}
	return ours, nil
}

func (s *session) connect(ours, theirs []address) error {
	for i, a := range theirs {
		fmt.Fprintf(s.out, "  remote address: %s\n", a)
		peer := uverbs.Endpoint{Type: qpTypes[s.Transport], LID: a.lid, QP: a.qpn, PSN: a.psn, MTU: s.MTU, QKey: qkey}
		if ours[i].addr().IsValid() {
			peer.GID = a.addr()
		}
		switch {
		case i > 0 && a.qpn == 0: // padding; on EFA, a first QP can have that number
			return fmt.Errorf("the peer has only %d QPs, and this side %d", i, s.QPs)
		case !peer.GID.IsValid() && s.side.Port.LinkLayer != uverbs.LinkInfiniBand:
			return errors.New("the peer sent no GID, which this kind of port needs: give it -g")
		}
		if err := s.game.lanes[i].Connect(peer); err != nil {
			return err
		}
	}
	return nil
}

func (s *session) report(elapsed time.Duration) error {
	bytes, seconds := 2*int64(s.Size)*int64(s.Iterations), elapsed.Seconds()
	_, err := fmt.Fprintf(s.out,
		"%d bytes in %.2f seconds = %.2f Mbit/sec\n%d iters in %.2f seconds = %.2f usec/iter\n",
		bytes, seconds, float64(bytes)*8/1e6/seconds, s.Iterations, seconds, seconds*1e6/float64(s.Iterations))
	if s.Check && err == nil {
		_, err = fmt.Fprintf(s.out, "%d messages verified\n", s.game.received)
	}
	return err
}
