package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"io"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/kernel"
)

// A resourceListing is an element of "resources -json".
type resourceListing struct {
	PID     int                 `json:"pid"`    // zero for the kernel
	Thread  int                 `json:"thread"` // that made it, which rdma(8) calls its pid
	Command string              `json:"command"`
	Device  string              `json:"device"`
	Kind    kernel.ResourceKind `json:"kind"`
	Number  uint32              `json:"number"`
	Type    string              `json:"type,omitempty"`
	State   string              `json:"state,omitempty"`
	QP      uint32              `json:"qp,omitempty"`
	PeerQP  uint32              `json:"peerQP,omitempty"`
	Entries uint64              `json:"entries,omitempty"`
	Bytes   uint64              `json:"bytes,omitempty"`
	Source  netip.AddrPort      `json:"source,omitzero"`
	Dest    netip.AddrPort      `json:"dest,omitzero"`
}

func resourcesCommand() command {
	return command{
		name:    "resources",
		summary: "list the host's QPs, CQs, MRs and connections by process",
		about:   "The kernel shows those of this PID namespace only, and its own only to the first.",
		setup: func(fs *flag.FlagSet) action {
			device := fs.String("d", "", "show only this `device`")
			pid := fs.Int("pid", -1, "show only this `process`, or the kernel for 0")
			asJSON := fs.Bool("json", false, "print JSON")
			return func(_ context.Context, _ []string, std streams) error {
				list, err := listResources(*device)
				if err != nil {
					return err
				}
				list = slices.DeleteFunc(list, func(r resourceListing) bool { return *pid >= 0 && r.PID != *pid })
				if *asJSON {
					return printJSON(std.out, list)
				}
				return printResources(std.out, list)
			}
		},
	}
}

func listResources(device string) ([]resourceListing, error) {
	nodes, err := kernel.Current().Nodes()
	if err != nil {
		return nil, err
	}
	nodes = slices.DeleteFunc(nodes, func(n driver.Node) bool { return device != "" && n.Name != device })
	if len(nodes) == 0 {
		return nil, fmt.Errorf("%s; run 'goverbs devices'", strings.TrimSpace("no RDMA device "+device))
	}
	list := []resourceListing{}
	for _, n := range nodes {
		resources, err := kernel.Resources(n)
		if err != nil {
			return nil, err
		}
		for _, r := range resources {
			list = append(list, describeResource(n.Name, r))
		}
	}
	slices.SortStableFunc(list, func(a, b resourceListing) int { return cmp.Compare(a.PID, b.PID) })
	return list, nil
}

// These are the kernel's enums, in the words of rdma(8).
var (
	qpTypeNames = map[uint8]string{
		0: "SMI", 1: "GSI", 2: "RC", 3: "UC", 4: "UD", 8: "RAW_PACKET", 9: "XRC_INI", 10: "XRC_TGT", 0xff: "DRIVER",
	}
	qpStateNames = map[uint8]string{0: "RESET", 1: "INIT", 2: "RTR", 3: "RTS", 4: "SQD", 5: "SQE", 6: "ERR"}
	cmStateNames = map[uint8]string{
		0: "IDLE", 1: "ADDR_QUERY", 2: "ADDR_RESOLVED", 3: "ROUTE_QUERY", 4: "ROUTE_RESOLVED", 5: "CONNECT",
		6: "DISCONNECT",
		7: "ADDR_BOUND", 8: "LISTEN", 9: "DEVICE_REMOVAL", 10: "DESTROYING",
	}
)

// processOf returns the process of a thread, or the thread itself if that has ended.
func processOf(thread int) int {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", thread))
	_, field, _ := strings.Cut(string(status), "\nTgid:")
	_, _ = fmt.Sscan(field, &thread)
	return thread
}

func describeResource(device string, r kernel.Resource) resourceListing {
	l := resourceListing{Thread: r.Thread, Command: "[" + r.Module + "]", Device: device, Kind: r.Kind,
		Number: r.Number}
	if r.Module == "" {
		l.PID = processOf(r.Thread)
		name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", l.PID)) // The process may have ended.
		l.Command = strings.TrimSuffix(string(name), "\n")
	}
	switch r.Kind {
	case kernel.ResourceQP:
		l.Type, l.State, l.PeerQP = cmp.Or(qpTypeNames[r.QPType], "UNKNOWN"), qpStateNames[r.State], r.PeerQP
	case kernel.ResourceCQ:
		l.Entries = r.Size
	case kernel.ResourceMR:
		l.Bytes = r.Size
	case kernel.ResourceCM:
		l.State, l.QP, l.Source, l.Dest = cmp.Or(cmStateNames[r.State], "UNKNOWN"), r.QP, r.Source, r.Dest
	}
	return l
}

func (l *resourceListing) details() string {
	switch {
	case l.Kind == kernel.ResourceCQ:
		return fmt.Sprint(l.Entries, " entries")
	case l.Kind == kernel.ResourceMR:
		return fmt.Sprint(l.Bytes, " bytes")
	case l.Kind == kernel.ResourceQP && l.PeerQP != 0:
		return fmt.Sprintf("%s %s to QP %d", l.Type, l.State, l.PeerQP)
	case l.Kind == kernel.ResourceQP:
		return l.Type + " " + l.State
	case l.Dest.Port() != 0:
		return fmt.Sprintf("%s %s to %s, QP %d", l.State, l.Source, l.Dest, l.QP)
	}
	return fmt.Sprint(l.State, " ", l.Source)
}

func printResources(w io.Writer, list []resourceListing) error {
	table := newTable(w)
	fmt.Fprintln(table, "PID\tCOMMAND\tDEVICE\tKIND\tNUMBER\tDETAILS")
	for _, l := range list {
		quoted := strconv.Quote(l.Command) // A process chooses its own name, control characters and all.
		fmt.Fprintf(table, "%d\t%s\t%s\t%s\t%d\t%s\n", l.PID, quoted[1:len(quoted)-1], l.Device, l.Kind, l.Number,
			l.details())
	}
	return table.Flush()
}
