package uverbs

import (
	"errors"
	"io"
	"net/netip"

	"github.com/goverbs/goverbs/internal/driver"
)

// MulticastQP is the [Dest.QP] of a datagram to a group.
const MulticastQP = max24

// A membership keeps a network interface in an IP group. It is nil on InfiniBand.
type membership io.Closer

// Join makes a UD QP receive the datagrams to a group, which group.GID names. On Ethernet it also joins the IP
// group, without which no packet would come. On InfiniBand, group.LID is needed too, and the subnet must already
// route the group to this port; package rdmacm arranges both. It replaces ibv_attach_mcast.
func (qp *QP) Join(group Path) error {
	return qp.change("join group", false, func() error {
		key, err := qp.groupOf(group)
		if _, joined := qp.groups[key]; err != nil || joined {
			return err
		}
		member, err := qp.joinIP(plain(group.GID))
		if err != nil {
			return err
		}
		if err := qp.handle.AttachMulticast(key); err != nil {
			return errors.Join(err, leaveIP(member))
		}
		if qp.groups == nil {
			qp.groups = map[driver.Group]membership{}
		}
		qp.groups[key] = member
		return nil
	})
}

// Leave undoes Join. Close leaves all groups. It replaces ibv_detach_mcast.
func (qp *QP) Leave(group Path) error {
	return qp.change("leave group", false, func() error {
		key, err := qp.groupOf(group)
		if err != nil {
			return err
		}
		if _, joined := qp.groups[key]; !joined {
			return faultf(ErrInvalid, "the QP has not joined %s", group.GID)
		}
		return qp.leave(key)
	})
}

func (qp *QP) groupOf(group Path) (driver.Group, error) {
	const firstMulticastLID, permissiveLID = 0xc000, 0xffff
	d := qp.object.dev
	key := driver.Group{GID: group.GID.As16(), LID: group.LID}
	switch {
	case qp.config.Type != UD:
		return key, faultf(ErrInvalid, "only a UD QP can join a group")
	case !group.GID.IsMulticast():
		return key, faultf(ErrInvalid, "%s is not a multicast address", group.GID)
	case d.links[qp.port-1].layer == LinkInfiniBand && (group.LID < firstMulticastLID || group.LID == permissiveLID):
		return key, faultf(ErrInvalid, "the LID %#x is not a multicast LID", group.LID)
	}
	return key, d.require(FeatureMulticast)
}

// joinIP joins the group on the interface of the QP's address.
func (qp *QP) joinIP(group netip.Addr) (member membership, err error) {
	d := qp.object.dev
	if d.links[qp.port-1].layer != LinkEthernet {
		return member, nil
	}
	source, err := d.chooseSource(qp.ownSource())
	if err != nil {
		return nil, err
	}
	if member, err = d.host.system().JoinGroup(source.Interface, group); err != nil {
		return nil, explainf(ErrUnreachable, err, "the network interface of %s cannot join the IP group", source.Addr)
	}
	return member, nil
}

func leaveIP(member membership) error {
	if member == nil {
		return nil
	}
	return member.Close()
}

func (qp *QP) leave(key driver.Group) error {
	if err := destroyed(qp.handle.DetachMulticast(key)); err != nil {
		return err
	}
	member := qp.groups[key]
	delete(qp.groups, key)
	return leaveIP(member)
}

// leaveAll comes before the QP is destroyed, which the kernel refuses a member.
func (qp *QP) leaveAll() error {
	var errs []error
	for key := range qp.groups {
		errs = append(errs, qp.leave(key))
	}
	return errors.Join(errs...)
}
