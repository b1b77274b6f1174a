package vm

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/goverbs/goverbs/internal/debian"
)

// kvmProbeTimeout is several times what a boot takes where KVM works.
const kvmProbeTimeout = 10 * time.Second

// kvmWorks reports whether KVM can run this guest. That /dev/kvm opens proves
// nothing: under some hypervisors it then fails, or hangs. So a trial guest
// boots, and the verdict is cached until the host reboots.
func (g *guest) kvmWorks(ctx context.Context, qemu string) bool {
	if unix.Access("/dev/kvm", unix.R_OK|unix.W_OK) != nil {
		return false
	}
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return false
	}
	trial, key := g.kvmTrial(string(boot), qemu)
	dir, err := debian.Cached(ctx, filepath.Join("kvm", key), func(dir string) error {
		status, err := trial.run(ctx, qemu, nil)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil || status != 0:
			g.notice("KVM cannot run a guest here; using software emulation")
			return nil
		default:
			return os.WriteFile(filepath.Join(dir, "works"), nil, 0o644)
		}
	})
	if err != nil {
		return false
	}
	_, err = os.Stat(filepath.Join(dir, "works"))
	return err == nil
}

// kvmTrial returns the trial guest, and the key of its verdict on this host. Later
// runs share that, so no setting of this one that could fail a boot may count.
func (g *guest) kvmTrial(host ...string) (trial guest, key string) {
	trial = *g
	config := Default()
	config.Arch, config.Accel, config.Timeout, config.Args = g.Arch, KVM, kvmProbeTimeout, []string{"true"}
	trial.Config = &config
	if g.kernel.Archive == (debian.Archive{}) {
		host = append(host, g.kernel.image, g.kernel.modules)
	}
	return trial, debian.Digest(host...)
}
