package pingpong

import (
	"encoding/hex"
	"fmt"
	"io"
	"net/netip"
	"strconv"
	"strings"
)

// The stock tools swap fixed-size lines of text over TCP.
const (
	addressSize = len("0000:000000:000000:00000000000000000000000000000000\x00")
	doneMessage = "done\x00"
	// srqAddresses is how many addresses ibv_srq_pingpong sends, whatever its
	// number of QPs. The spare ones are uninitialised memory.
	srqAddresses = 256
)

// address is what one side tells the other about a QP.
type address struct {
	lid      uint16
	qpn, psn uint32
	gid      [16]byte
}

func (a address) String() string {
	return fmt.Sprintf("LID 0x%04x, QPN 0x%06x, PSN 0x%06x, GID %s", a.lid, a.qpn, a.psn, netip.AddrFrom16(a.gid))
}

// addr returns the GID, or the zero Addr if there is none.
func (a address) addr() netip.Addr {
	if gid := netip.AddrFrom16(a.gid); !gid.IsUnspecified() {
		return gid.Unmap()
	}
	return netip.Addr{}
}

func (a address) appendTo(b []byte) []byte {
	return fmt.Appendf(b, "%04x:%06x:%06x:%x\x00", a.lid, a.qpn, a.psn, a.gid)
}

func parseAddress(b []byte) (address, error) {
	bad := fmt.Errorf("the peer sent %q, which is no pingpong address", b)
	fields := strings.Split(strings.TrimSuffix(string(b), "\x00"), ":")
	if len(fields) != 4 {
		return address{}, bad
	}
	var numbers [3]uint64
	for i, bits := range [...]int{16, 24, 24} {
		var err error
		if numbers[i], err = strconv.ParseUint(fields[i], 16, bits); err != nil {
			return address{}, bad
		}
	}
	a := address{lid: uint16(numbers[0]), qpn: uint32(numbers[1]), psn: uint32(numbers[2])}
	gid, err := hex.DecodeString(fields[3])
	if err != nil || len(gid) != len(a.gid) {
		return address{}, bad
	}
	a.gid = [16]byte(gid)
	return a, nil
}

// writeAddresses sends list, padded with empty addresses to slots.
func writeAddresses(w io.Writer, list []address, slots int) error {
	var b []byte
	for _, a := range append(list[:len(list):len(list)], make([]address, slots-len(list))...) {
		b = a.appendTo(b)
	}
	if _, err := w.Write(b); err != nil {
		return fmt.Errorf("send our address: %w", err)
	}
	return nil
}

// readAddresses receives slots addresses and returns the first n.
func readAddresses(r io.Reader, n, slots int) ([]address, error) {
	b := make([]byte, slots*addressSize)
	if _, err := io.ReadFull(r, b); err != nil {
		return nil, fmt.Errorf("read the peer's address (has it failed, or does it run another kind of pingpong?): %w",
			err)
	}
	list := make([]address, n)
	for i := range list {
		var err error
		if list[i], err = parseAddress(b[i*addressSize:][:addressSize]); err != nil {
			return nil, err
		}
	}
	return list, nil
}
