//go:build amd64 || arm64

package kernel

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/abi"
)

// AddLink makes a software device of the given type on a network interface.
func AddLink(name, kind, netdev string) error {
	_, err := nldev(abi.NldevCmdNewlink, unix.NLM_F_ACK, netlinkAttrs{
		abi.NldevAttrDevName:  textAttr(name),
		abi.NldevAttrLinkType: textAttr(kind),
		abi.NldevAttrNdevName: textAttr(netdev),
	})
	return err
}

// DeleteLink removes the software device with a [driver.Node.Index]. It returns only
// when every program has closed the device.
func DeleteLink(index int) error {
	_, err := nldev(abi.NldevCmdDellink, unix.NLM_F_ACK, netlinkAttrs{abi.NldevAttrDevIndex: indexAttr(index)})
	return err
}

// DeviceName returns the name that the device with a [driver.Node.Index] has now.
func DeviceName(index int) (string, error) {
	replies, err := nldev(abi.NldevCmdGet, unix.NLM_F_ACK, netlinkAttrs{abi.NldevAttrDevIndex: indexAttr(index)})
	if err != nil || len(replies) == 0 {
		return "", cmp.Or(err, errMalformed)
	}
	return replies[0].text(abi.NldevAttrDevName), nil
}

func nodesByNetlink() ([]driver.Node, error) {
	devices, err := nldev(abi.NldevCmdGet, unix.NLM_F_DUMP, nil)
	if err != nil {
		return nil, err
	}
	nodes := make([]driver.Node, len(devices))
	for i, attrs := range devices {
		nodes[i] = driver.Node{
			Name:  attrs.text(abi.NldevAttrDevName),
			Index: int(attrs.number(abi.NldevAttrDevIndex)),
			GUID:  attrs.number(abi.NldevAttrNodeGUID),
		}
		nodes[i].Err = findVerbsFile(&nodes[i])
	}
	return nodes, nil
}

func findVerbsFile(n *driver.Node) error {
	replies, err := nldev(abi.NldevCmdGetChardev, unix.NLM_F_ACK, netlinkAttrs{
		abi.NldevAttrDevIndex:    indexAttr(n.Index),
		abi.NldevAttrChardevType: textAttr("uverbs"),
	})
	switch {
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.EOPNOTSUPP), err == nil && len(replies) == 0:
		return errNoUverbs
	case err != nil:
		return fmt.Errorf("ask for its verbs device file: %w", err)
	}
	n.Path = replies[0].text(abi.NldevAttrChardevName)
	n.Number = replies[0].number(abi.NldevAttrChardev)
	n.Driver = driver.ID(replies[0].number(abi.NldevAttrUverbsDriverID))
	n.ABI = int(replies[0].number(abi.NldevAttrChardevABI))
	return nil
}

// nldev sends one request to RDMA netlink's device service. flags ask for a
// dump or an acknowledgement, either of which ends the reply.
func nldev(command uint16, flags uint16, attrs netlinkAttrs) ([]netlinkAttrs, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.NETLINK_RDMA)
	if err != nil {
		return nil, fmt.Errorf("open RDMA netlink: %w", err)
	}
	defer func() { _ = unix.Close(fd) }()
	request := encodeMessage(abi.NldevMessageBase|command, unix.NLM_F_REQUEST|flags, attrs)
	if err := unix.Sendto(fd, request, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return nil, err
	}
	return receiveReplies(fd)
}

func receiveReplies(fd int) (replies []netlinkAttrs, err error) {
	const largestDatagram = 32 << 10
	buf := make([]byte, largestDatagram)
	for last := false; !last; {
		n, err := unix.Read(fd, buf)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil {
			return nil, err
		}
		var messages []netlinkAttrs
		if messages, last, err = decodeMessages(bytes.Clone(buf[:n])); err != nil {
			return nil, err
		}
		replies = append(replies, messages...)
	}
	return replies, nil
}

// query asks for one message, or for a dump.
func query(command uint16, dump bool, attrs netlinkAttrs) ([]netlinkAttrs, error) {
	if dump {
		return nldev(command, unix.NLM_F_DUMP, attrs)
	}
	return nldev(command, unix.NLM_F_ACK, attrs)
}
