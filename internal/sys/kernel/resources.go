package kernel

import (
	"encoding/binary"
	"fmt"
	"net/netip"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/abi"
)

// A Resource is an object that some process or the kernel holds. The fields that its kind lacks are zero.
type Resource struct {
	Kind   ResourceKind
	Thread int    // that made it; zero for the kernel's
	Module string // of the kernel, for the kernel's
	Number uint32 // a QP's number, or the kernel's own for the object

	QPType       uint8 // of enum ib_qp_type
	State        uint8 // of enum ib_qp_state, or enum rdma_cm_state
	QP, PeerQP   uint32
	Size         uint64 // entries of a CQ, or bytes of an MR
	Source, Dest netip.AddrPort
}

// A ResourceKind has the name that rdma(8) gives it.
type ResourceKind string

// The kinds.
const (
	ResourceQP ResourceKind = "qp"
	ResourceCQ ResourceKind = "cq"
	ResourceMR ResourceKind = "mr"
	ResourceCM ResourceKind = "cm_id"
)

// Resources lists those of a device that belong to the caller's PID namespace.
func Resources(n driver.Node) (all []Resource, _ error) {
	for _, kind := range []struct {
		name                ResourceKind
		command             uint16
		table, number, size attrID
	}{
		{ResourceQP, abi.NldevCmdResQPGet, abi.NldevAttrResQP, abi.NldevAttrResLQPN, abi.NldevAttrUnspec},
		{ResourceCQ, abi.NldevCmdResCQGet, abi.NldevAttrResCQ, abi.NldevAttrResCQN, abi.NldevAttrResCQE},
		{ResourceMR, abi.NldevCmdResMRGet, abi.NldevAttrResMR, abi.NldevAttrResMrn, abi.NldevAttrResMrlen},
		{ResourceCM, abi.NldevCmdResCMIDGet, abi.NldevAttrResCMID, abi.NldevAttrResCMIdn, abi.NldevAttrUnspec},
	} {
		replies, err := query(kind.command, true, netlinkAttrs{abi.NldevAttrDevIndex: indexAttr(n.Index)})
		entries, err := tables(replies, kind.table, err)
		if err != nil {
			return nil, fmt.Errorf("ask RDMA netlink for the resources of %s: %w", n.Name, err)
		}
		for _, e := range entries {
			all = append(all, Resource{
				Kind: kind.name, Number: uint32(e.number(kind.number)), Size: e.number(kind.size),
				Thread: int(e.number(abi.NldevAttrResPID)), Module: e.text(abi.NldevAttrResKernName),
				QPType: uint8(e.number(abi.NldevAttrResType)), State: uint8(e.number(abi.NldevAttrResState)),
				QP: uint32(e.number(abi.NldevAttrResLQPN)), PeerQP: uint32(e.number(abi.NldevAttrResRQPN)),
				Source: socketAddress(e[abi.NldevAttrResSrcAddr]), Dest: socketAddress(e[abi.NldevAttrResDstAddr]),
			})
		}
	}
	return all, nil
}

// socketAddress reads a struct sockaddr_storage.
func socketAddress(b []byte) netip.AddrPort {
	const inet, inet6, sizeOfInet6 = 2, 10, 28
	if len(b) < sizeOfInet6 {
		return netip.AddrPort{}
	}
	switch port := binary.BigEndian.Uint16(b[2:]); native.Uint16(b) {
	case inet:
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte(b[4:])), port)
	case inet6:
		return netip.AddrPortFrom(netip.AddrFrom16([16]byte(b[8:])), port)
	}
	return netip.AddrPort{}
}
