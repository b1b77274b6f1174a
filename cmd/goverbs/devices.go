package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/goverbs/goverbs/uverbs"
)

// The output of "devices -json".
type (
	deviceListing struct {
		Name     string               `json:"name"`
		Provider string               `json:"provider,omitempty"`
		GUID     string               `json:"guid"`
		Path     string               `json:"path,omitempty"`
		PCI      string               `json:"pci,omitempty"`
		NUMANode uverbs.Optional[int] `json:"numaNode,omitzero"`
		Firmware string               `json:"firmware,omitempty"`
		Features []string             `json:"features,omitempty"`
		Ports    []portListing        `json:"ports,omitempty"`
		Error    string               `json:"error,omitempty"`
	}
	portListing struct {
		Number        int          `json:"number"`
		State         string       `json:"state"`
		LinkLayer     string       `json:"linkLayer"`
		MTU           int          `json:"mtu"`
		BitsPerSecond uint64       `json:"bitsPerSecond"`
		LID           uint16       `json:"lid,omitempty"`
		GIDs          []gidListing `json:"gids"`
	}
	gidListing struct {
		Index   int        `json:"index"`
		Address netip.Addr `json:"address"`
		Type    string     `json:"type"`
		Netdev  string     `json:"netdev,omitempty"`
	}
)

func devicesCommand() command {
	return command{
		name:    "devices",
		summary: "list RDMA devices with their ports and addresses",
		about:   "A device that cannot be used is listed with the reason. The exit status is 1 if\nnone can.",
		setup: func(fs *flag.FlagSet) action {
			near := fs.String("near", "",
				"show only the devices nearest to a `place`: a NUMA node such as 1, or a PCI address such as 3b:00.0")
			asJSON := fs.Bool("json", false, "print JSON")
			return func(_ context.Context, _ []string, std streams) error {
				infos, err := devicesNear(*near)
				if err != nil {
					return err
				}
				list := make([]deviceListing, len(infos))
				for i, info := range infos {
					list[i] = deviceListing{Name: info.Name, Provider: info.Provider, GUID: info.GUID.String(),
						Path: info.Path}
					list[i].PCI, list[i].NUMANode = info.PCIAddress, info.NUMANode
					if err := list[i].query(); err != nil {
						list[i].Error = err.Error()
					}
				}
				show := printDevices
				if *asJSON {
					show = printJSON
				}
				if err := show(std.out, list); err != nil {
					return err
				}
				if !slices.ContainsFunc(list, func(d deviceListing) bool { return d.Error == "" }) {
					return errors.New("no usable RDMA device; run 'goverbs doctor'")
				}
				return nil
			}
		},
	}
}

func devicesNear(place string) ([]uverbs.DeviceInfo, error) {
	if place == "" {
		return uverbs.Devices()
	}
	if node, err := strconv.Atoi(strings.TrimSpace(place)); err == nil {
		return uverbs.DevicesNearNode(node)
	}
	return uverbs.DevicesNearPCI(place)
}

func (d *deviceListing) query() (err error) {
	dev, err := uverbs.Open(d.Name)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, dev.Close()) }()
	d.Firmware, d.Features = dev.Attributes().Firmware, strings.Split(dev.Features().String(), "|")
	gids, err := dev.GIDs()
	if err != nil {
		return err
	}
	for i := range dev.Attributes().Ports {
		p, err := dev.Port(i + 1)
		if err != nil {
			return err
		}
		port := portListing{p.Number, p.State.String(), p.LinkLayer.String(), p.MTU, p.BitsPerSecond, p.LID,
			[]gidListing{}}
		for _, g := range gids {
			if g.Port == p.Number {
				port.GIDs = append(port.GIDs, gidListing{g.Index, g.Addr, g.Type.String(), g.Netdev()})
			}
		}
		d.Ports = append(d.Ports, port)
	}
	return nil
}

func printDevices(w io.Writer, list []deviceListing) error {
	if len(list) == 0 {
		return nil
	}
	table := newTable(w)
	fmt.Fprintln(table, "DEVICE\tPROVIDER\tPORT\tSTATE\tLINK\tGb/s\tMTU\tLID\tGID\tADDRESS\tTYPE\tNETDEV\tPCI\tNUMA")
	for _, d := range list {
		place := cmp.Or(d.PCI, "-") + "\t-"
		if node, ok := d.NUMANode.Get(); ok {
			place = fmt.Sprintf("%s\t%d", cmp.Or(d.PCI, "-"), node)
		}
		for _, p := range d.Ports {
			port := fmt.Sprintf("%s\t%s\t%d\t%s\t%s\t%g\t%d\t%d", d.Name, d.Provider, p.Number, p.State, p.LinkLayer,
				float64(p.BitsPerSecond)/1e9, p.MTU, p.LID)
			if len(p.GIDs) == 0 {
				fmt.Fprintf(table, "%s\t-\t-\t-\t-\t%s\n", port, place)
			}
			for _, g := range p.GIDs {
				fmt.Fprintf(table, "%s\t%d\t%s\t%s\t%s\t%s\n", port, g.Index, g.Address, g.Type, cmp.Or(g.Netdev, "-"),
					place)
			}
		}
	}
	for _, d := range list {
		if d.Error != "" {
			fmt.Fprintf(table, "%s cannot be used: %s\n", d.Name, d.Error)
		}
	}
	return table.Flush()
}
