package rdmacm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"syscall"

	"github.com/goverbs/goverbs/internal/closederr"
	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/uverbs"
)

// Datagram is the way to a datagram service or a multicast group. It serves
// one call of Lookup or Join.
type Datagram struct {
	id   driver.CMID
	path *path
	done chan struct{}

	mu     sync.Mutex
	used   bool
	detach func() error // undoes a join
	err    error
}

// Target is where to send datagrams: make an address handle from Path, and a
// [uverbs.Dest] from that, QP and QKey.
type Target struct {
	Path uverbs.Path
	QP   uint32
	QKey uint32
	// PrivateData is a service's answer, padded with zeros.
	PrivateData []byte
}

// ResolveDatagram is [Resolve] for a service behind [ListenDatagram], or for a
// multicast group, whose port does not matter. Unless a route leads to the
// group, Config.Source must pick the device.
func ResolveDatagram(ctx context.Context, address string, cfg Config) (*Datagram, error) {
	id, found, err := resolve(ctx, driver.SpaceDatagram, address, cfg)
	if err != nil {
		return nil, err
	}
	return &Datagram{id: id, path: found, done: make(chan struct{})}, nil
}

// ListenDatagram is [Listen] for lookups, which take [Request.Answer] in place
// of Accept. Their ports are apart from those of connections.
func ListenDatagram(ctx context.Context, address string, cfg Config) (*Listener, error) {
	return listen(ctx, driver.SpaceDatagram, address, cfg)
}

// Route returns the addresses, and the device that the queue pair must be on.
func (d *Datagram) Route() Route { return d.path.Route }

// begin checks qp and uses up d.
func (d *Datagram) begin(qp *uverbs.QP) error {
	if err := checkQP(d.path, qp, uverbs.UD); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.used {
		return fmt.Errorf("%w: a Datagram serves one Lookup or Join", uverbs.ErrState)
	}
	d.used = true
	return nil
}

// Lookup asks the service for its queue pair. It also gives qp, a UD queue
// pair, the Q_Key that the connection manager uses, and activates it if it is
// new. A refusal is a [*RejectError]. The target outlasts d.
func (d *Datagram) Lookup(ctx context.Context, qp *uverbs.QP, privateData []byte) (Target, error) {
	target, err := d.lookup(ctx, qp, privateData)
	return target, d.path.failure("lookup", err)
}

func (d *Datagram) lookup(ctx context.Context, qp *uverbs.QP, privateData []byte) (Target, error) {
	if err := checkPrivateData(privateData, MaxLookupData); err != nil {
		return Target{}, err
	}
	if d.path.Remote.Addr().IsMulticast() {
		return Target{}, invalidf("the address is a multicast group: use Join")
	}
	if err := d.begin(qp); err != nil {
		return Target{}, err
	}
	if err := resolveRoute(ctx, d.id, d.path.Remote); err != nil {
		return Target{}, err
	}
	if err := d.id.Connect(ctx, driver.CMParams{PrivateData: privateData}); err != nil {
		return Target{}, err
	}
	e, err := await(ctx, d.id, driver.CMEstablished)
	if err != nil {
		return Target{}, err
	}
	return targetOf(e), activate(ctx, d.id, qp)
}

func targetOf(e driver.CMEvent) Target {
	return Target{Path: verbsPath(e.Path), QP: e.QPN, QKey: e.QKey, PrivateData: e.PrivateData}
}

// JoinOptions say how to join a group. The zero value sends and receives.
type JoinOptions struct {
	// SendOnly keeps the group's traffic away.
	SendOnly bool
}

// Join makes qp, a UD queue pair, a member of the group until d is closed, and
// ready as Lookup does. On RoCE v2 the kernel takes only IPv4 groups.
func (d *Datagram) Join(ctx context.Context, qp *uverbs.QP, opts JoinOptions) (Target, error) {
	target, err := d.join(ctx, qp, opts)
	return target, d.path.failure("join", err)
}

func (d *Datagram) join(ctx context.Context, qp *uverbs.QP, opts JoinOptions) (Target, error) {
	group := d.path.Remote.Addr()
	if !group.IsMulticast() {
		return Target{}, invalidf("the address is not a multicast group")
	}
	if err := d.begin(qp); err != nil {
		return Target{}, err
	}
	if err := d.id.Join(ctx, group, opts.SendOnly); errors.Is(err, syscall.EOPNOTSUPP) {
		return Target{}, fmt.Errorf("%w: the kernel joins only IPv4 groups on RoCE v2", uverbs.ErrNotSupported)
	} else if err != nil {
		return Target{}, err
	}
	e, err := await(ctx, d.id, driver.CMMulticastJoin)
	if err != nil {
		return Target{}, err
	}
	go d.watch()
	target := targetOf(e)
	if err := activate(ctx, d.id, qp); err != nil || opts.SendOnly {
		return target, err
	}
	return target, d.attach(qp, target.Path)
}

// watch waits for the one event that a member has left: the loss of its membership.
func (d *Datagram) watch() {
	e, err := d.id.Next(context.Background())
	if err == nil {
		err = eventError(e)
	}
	d.end(err)
}

func (d *Datagram) end(cause error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.err == nil {
		d.err = d.path.failure("membership", cause)
		close(d.done)
	}
}

// Done is closed when d is, or when its membership of a group has ended by itself. On InfiniBand that follows a restart
// of the subnet manager or of the port. Close d then, and join with a new Datagram.
func (d *Datagram) Done() <-chan struct{} { return d.done }

// Err returns nil until Done is closed, and then why.
func (d *Datagram) Err() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.err
}

func (d *Datagram) attach(qp *uverbs.QP, group uverbs.Path) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.id.Err(); err != nil {
		return err
	}
	if err := qp.Join(group); err != nil {
		return err
	}
	d.detach = func() error { return qp.Leave(group) }
	return nil
}

// Close leaves the group, if any, and wakes a call that waits. Closing twice is harmless.
func (d *Datagram) Close() error {
	d.end(closederr.ErrNetwork)
	err := d.id.Close(context.Background())
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.detach != nil {
		if failed := d.detach(); !errors.Is(failed, net.ErrClosed) && !errors.Is(failed, uverbs.ErrDeviceLost) {
			err = cmp.Or(err, failed)
		}
		d.detach = nil
	}
	return d.path.failure("close", err)
}

// Answer tells the peer of a lookup to send to qp, a UD queue pair, which it
// makes ready as [Datagram.Lookup] does. One queue pair can serve all peers.
func (r *Request) Answer(qp *uverbs.QP, privateData []byte) error {
	if r.space != driver.SpaceDatagram {
		return r.path.failure("answer", invalidf("this request is for a connection: use Accept"))
	}
	err := cmp.Or(r.err, checkPrivateData(privateData, MaxAnswerData), checkQP(r.path, qp, uverbs.UD))
	if err == nil {
		err = r.claim()
	}
	if err != nil {
		return r.path.failure("answer", err)
	}
	ctx := context.Background()
	if err = activate(ctx, r.id, qp); err == nil {
		err = r.id.Accept(ctx, driver.CMParams{QPN: qp.Number(), PrivateData: privateData})
	}
	return r.path.failure("answer", cmp.Or(err, r.id.Close(ctx)))
}
