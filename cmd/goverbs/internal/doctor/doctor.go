// Package doctor finds out why RDMA does not work on a machine.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/providers"
	"github.com/goverbs/goverbs/internal/sys/kernel"
	"github.com/goverbs/goverbs/uverbs"
)

// A Verdict is the outcome of a check.
type Verdict string

// The verdicts.
const (
	OK      Verdict = "ok"
	Warning Verdict = "warn" // it works, but some programs will not
	Failure Verdict = "fail"
)

// A Finding is one check.
type Finding struct {
	Verdict Verdict `json:"verdict"`
	Subject string  `json:"subject"`
	Check   string  `json:"check"`
	Detail  string  `json:"detail"`
	Remedy  string  `json:"remedy,omitempty"`
}

const (
	host = "host"
	// comfortableMemlock is what a program with a few hundred connections or a modest pool pins.
	comfortableMemlock = 64 << 20
	// usualMTU is what an Ethernet MTU of 1500 gives, and what many tools assume.
	usualMTU = 1024
)

// Examine checks the host and one device, or all if device is empty.
func Examine(ctx context.Context, device string) []Finding {
	infos, err := uverbs.Devices()
	if err != nil {
		return []Finding{{Failure, host, "devices", err.Error(), ""}}
	}
	findings := []Finding{checkHost(os.DirFS("/"), infos)}
	if Failures(findings) == 0 {
		findings = append(findings, checkCM("/dev/infiniband/rdma_cm"))
	}
	findings = append(findings, checkKernel(kernel.ReleaseAtLeast(5, 10))...)
	limit, limited := kernel.MemlockLimit()
	findings = append(findings, checkMemlock(limit, limited && !kernel.MayExceedMemlock()))
	if device != "" {
		infos = []uverbs.DeviceInfo{{Name: device}}
	}
	for _, info := range infos {
		if errors.Is(info.Err, errors.ErrUnsupported) && slices.ContainsFunc(infos, usable) {
			findings = append(findings, Finding{Warning, info.Name, "open", info.Err.Error(), ""})
			continue
		}
		findings = append(findings, checkQuotas(info.Name, kernel.Quotas(driver.Node{Name: info.Name, Index: -1}))...)
		findings = append(findings, checkDevice(ctx, info.Name)...)
	}
	return excuse(findings)
}

// excuse lowers the failure of a port that is not meant for this process to a warning, if another port works. A
// container sees every function of its host's cards.
func excuse(findings []Finding) []Finding {
	works := slices.ContainsFunc(findings, func(f Finding) bool { return f.Check == "loopback" && f.Verdict == OK })
	for i, f := range findings {
		if works && (f.Check == checkNameNamespace || f.Check == checkNameRoCE) {
			findings[i].Verdict = Warning
		}
	}
	return findings
}

// checkKernel only warns, since a distribution may have ported what is needed to an older kernel.
func checkKernel(supported bool) []Finding {
	if supported {
		return nil
	}
	return []Finding{{Warning, host, "kernel", "it is older than Linux 5.10, and not supported", "upgrade it"}}
}

func checkQuotas(device string, quotas []driver.Quota) (findings []Finding) {
	for _, q := range quotas {
		detail := fmt.Sprintf("%s allows %s=%d, and %d are in use", q.Group, q.Resource, q.Max, q.Used)
		f := Finding{Warning, device, "cgroup", detail, "if programs need more, raise that in the cgroup's rdma.max"}
		if q.Used >= q.Max {
			f.Verdict = Failure
		}
		findings = append(findings, f)
	}
	return findings
}

func usable(info uverbs.DeviceInfo) bool { return info.Err == nil }

// checkHost goes by what modules provide, not by their names, because they may be built in.
func checkHost(root fs.FS, infos []uverbs.DeviceInfo) Finding {
	exists := func(path string) bool {
		_, err := fs.Stat(root, path)
		return err == nil
	}
	makeOne := "load the card's driver (" + cardModules() + "), or use Soft-RoCE: 'goverbs link add rxe0 NETDEV'"
	switch {
	case len(infos) == 0 && exists("sys/class") && !exists("sys/class/infiniband"):
		return Finding{Failure, host, "modules", "the kernel's RDMA core (ib_core) is not loaded", makeOne}
	case len(infos) == 0:
		return Finding{Failure, host, "devices", "there is no RDMA device",
			makeOne + "; a container may need the host's network"}
	case !slices.ContainsFunc(infos, func(i uverbs.DeviceInfo) bool { return i.Path != "" }):
		return Finding{Failure, host, "modules", "no device has a verbs interface", "run 'modprobe ib_uverbs'"}
	}
	return Finding{OK, host, "modules", "ib_core and ib_uverbs are there", ""}
}

func cardModules() string {
	var commands []string
	for _, row := range providers.Table {
		if !row.Software {
			commands = append(commands, "'modprobe "+row.Module+"'")
		}
	}
	return strings.Join(commands, ", ")
}

// checkCM opens the file, since a container may forbid a device whatever its mode says.
func checkCM(path string) Finding {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err == nil {
		_ = file.Close() // nothing was written
		return Finding{OK, host, "rdma_cm", path + " can be opened", ""}
	}
	remedy := "run 'modprobe rdma_ucm'; in a container, pass that file in"
	if errors.Is(err, fs.ErrPermission) {
		remedy = "give this user read and write access to it; a container also needs the device allowed"
	}
	return Finding{Warning, host, "rdma_cm", "programs cannot connect by IP address: " + err.Error(), remedy}
}

func checkMemlock(limit uint64, limited bool) Finding {
	const raise = "raise it: 'ulimit -l unlimited', LimitMEMLOCK=infinity in systemd, or --ulimit memlock=-1 in Docker"
	switch {
	case !limited:
		return Finding{OK, host, "memlock", "no limit applies", ""}
	case limit == 0:
		return Finding{Failure, host, "memlock", "no memory can be registered", raise}
	case limit < comfortableMemlock:
		return Finding{Warning, host, "memlock", fmt.Sprintf("only %d KiB can be registered", limit>>10), raise}
	}
	return Finding{OK, host, "memlock", fmt.Sprintf("%d MiB can be registered", limit>>20), ""}
}

// checkDevice leaves the remedy for an error of the library's to its text.
func checkDevice(ctx context.Context, name string) []Finding {
	dev, err := uverbs.Open(name)
	if err != nil {
		return []Finding{{Failure, name, "open", err.Error(), ""}}
	}
	defer dev.Close()
	findings := []Finding{{OK, name, "open", fmt.Sprintf("%s, provider %s", dev.Info().Path, dev.Info().Provider), ""}}
	gids, gidErr := dev.GIDs()
	for i := range dev.Attributes().Ports {
		subject := fmt.Sprintf("%s/%d", name, i+1)
		port, err := dev.Port(i + 1)
		if err := errors.Join(gidErr, err); err != nil {
			findings = append(findings, Finding{Failure, subject, "state", err.Error(), ""})
			continue
		}
		own := slices.DeleteFunc(slices.Clone(gids), func(g uverbs.GID) bool { return g.Port != port.Number })
		checks := checkPort(dev, port, own)
		switch {
		case Failures(checks) > 0:
		case dev.Attributes().IWARP:
			checks = append(checks, checkIWARP(ctx, own))
		default:
			checks = append(checks, checkLoopback(ctx, name, port))
		}
		for _, f := range checks {
			f.Subject = subject
			findings = append(findings, f)
		}
	}
	return findings
}

// Failures counts the findings that are failures.
func Failures(findings []Finding) (n int) {
	for _, f := range findings {
		if f.Verdict == Failure {
			n++
		}
	}
	return n
}
