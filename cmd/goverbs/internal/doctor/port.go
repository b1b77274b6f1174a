package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/goverbs/goverbs/uverbs"
)

// The checks that find a port which is not meant for this process.
const (
	checkNameNamespace = "namespace"
	checkNameRoCE      = "RoCE"
)

// checkPort looks at a port, given its GIDs in this network namespace.
func checkPort(dev *uverbs.Device, port uverbs.Port, gids []uverbs.GID) []Finding {
	ethernet := port.LinkLayer == uverbs.LinkEthernet
	switch {
	case ethernet && port.GIDTableSize == 0:
		return []Finding{{
			Verdict: Failure, Check: checkNameRoCE, Detail: "RoCE is off, so the port has raw packet QPs only",
			Remedy: "set the function's devlink parameter enable_roce; in switchdev mode, use a virtual function",
		}}
	case ethernet && len(gids) == 0 && hasForeignGIDs(dev, port):
		return []Finding{{
			Verdict: Failure, Check: checkNameNamespace, Detail: "all its addresses belong to other network namespaces",
			Remedy: "give the container a macvlan, an ipvlan or a virtual function of the device, or the host's " +
				"network",
		}}
	}
	findings := []Finding{checkState(port), checkGIDs(port, gids)}
	if !dev.Attributes().IWARP { // TCP finds its own.
		findings = append(findings, checkMTU(port))
	}
	if port.LinkLayer == uverbs.LinkInfiniBand && port.State == uverbs.PortActive {
		findings = append(findings, checkPKeys(dev.PKeys(port.Number)))
	}
	return findings
}

// hasForeignGIDs asks for a GID by its index, which finds those of any namespace. A port fills its table from the
// start.
func hasForeignGIDs(dev *uverbs.Device, port uverbs.Port) bool {
	pd, pdErr := dev.AllocPD()
	cq, cqErr := dev.CreateCQ(uverbs.CQConfig{Depth: 1, PollOnly: true})
	if pdErr != nil || cqErr != nil {
		return false
	}
	_, err := pd.CreateQP(uverbs.QPConfig{SendCQ: cq, Port: port.Number, GIDIndex: uverbs.Set(0)})
	return err == nil // They end with the device.
}

const fullMember uverbs.PKey = 0x8000

// defaultPKey returns the key of a QP whose config names none.
func defaultPKey(keys []uverbs.PKey) uverbs.PKey {
	if i := slices.IndexFunc(keys, func(k uverbs.PKey) bool { return k > fullMember }); i >= 0 {
		return keys[i]
	}
	return cmp.Or(keys...)
}

func checkPKeys(keys []uverbs.PKey, err error) Finding {
	f := Finding{Verdict: Warning, Check: "P_Keys"}
	switch chosen := defaultPKey(keys); {
	case err != nil:
		f.Detail, f.Remedy = "the table cannot be read, so QPs take its first entry: "+err.Error(), "mount /sys"
	case chosen < fullMember:
		f.Detail = "the port is a full member of no partition, so it reaches only peers that are: " + listPKeys(keys)
		f.Remedy = "have the subnet manager make it a full member"
	default:
		f.Verdict, f.Detail = OK, fmt.Sprintf("QPs take %#x of %s", uint16(chosen), listPKeys(keys))
	}
	return f
}

func listPKeys(keys []uverbs.PKey) string {
	var names []string
	for _, key := range keys {
		if key&^fullMember != 0 {
			names = append(names, fmt.Sprintf("%#x", uint16(key)))
		}
	}
	return cmp.Or(strings.Join(names, ", "), "none")
}

func checkState(port uverbs.Port) Finding {
	f := Finding{Verdict: Failure, Check: "state", Detail: fmt.Sprintf("%s, %s", port.State, port.LinkLayer)}
	switch {
	case port.State == uverbs.PortActive:
		f.Verdict = OK
	case port.LinkLayer == uverbs.LinkEthernet:
		f.Remedy = "bring its interface up ('ip link set NETDEV up'), and check the cable"
	case port.State == uverbs.PortDown:
		f.Remedy = "check the cable and the switch's port"
	default:
		f.Remedy = "start a subnet manager, such as opensm, somewhere on the fabric"
	}
	return f
}

func checkGIDs(port uverbs.Port, gids []uverbs.GID) Finding {
	const assign = "give its interface an address: 'ip address add ADDRESS/PREFIX dev NETDEV'"
	if len(gids) == 0 {
		return Finding{Verdict: Failure, Check: "GIDs", Detail: "the port has no address", Remedy: assign}
	}
	f := Finding{Verdict: OK, Check: "GIDs"}
	names := make([]string, len(gids))
	for i, g := range gids {
		names[i] = g.Addr.String()
	}
	f.Detail = strings.Join(slices.Compact(names), ", ")
	routable := func(g uverbs.GID) bool { return !g.Addr.IsLinkLocalUnicast() }
	if port.LinkLayer == uverbs.LinkEthernet && !slices.ContainsFunc(gids, routable) {
		f.Verdict, f.Detail, f.Remedy = Warning, "only link-local: "+f.Detail, assign
	}
	return f
}

func checkMTU(port uverbs.Port) Finding {
	f := Finding{Verdict: OK, Check: "MTU", Detail: fmt.Sprintf("%d of at most %d", port.MTU, port.MaxMTU)}
	if port.MTU < usualMTU {
		f.Verdict = Warning
		f.Remedy = "raise the interface's MTU, on the whole path: 1500 gives 1024, and 4200 gives 4096"
	}
	return f
}
