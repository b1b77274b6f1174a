package debian

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// Environment variables that override what is taken from the system.
const (
	// EnvMirror is the URL of a Debian mirror. The default is the one in the system's apt sources.
	EnvMirror = "GOVERBS_DEBIAN_MIRROR"
	// EnvSecurityMirror is the URL of the security archive. The default is the one
	// in the system's apt sources, or else the mirror's URL followed by "-security".
	EnvSecurityMirror = "GOVERBS_DEBIAN_SECURITY_MIRROR"
	// EnvKeyring is the file of keys that must have signed the archive.
	EnvKeyring = "GOVERBS_DEBIAN_KEYRING"
)

const (
	defaultKeyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
	listLifetime   = 24 * time.Hour
	// A failure on lists older than this may mean that the archive has moved on.
	listSuspectAge = 10 * time.Minute
)

// apt runs apt's tools on the private state in dir.
type apt struct {
	Archive
	dir string
}

// withApt calls use with current package lists, which nobody else touches meanwhile.
func (a Archive) withApt(ctx context.Context, use func(apt) error) error {
	if _, err := exec.LookPath("apt-get"); err != nil {
		return errors.New("apt-get is missing: Debian's packages can be fetched only where apt is installed")
	}
	root, err := CacheDir()
	if err != nil {
		return err
	}
	tool := apt{a, filepath.Join(root, "apt", a.String())}
	unlock, err := lock(ctx, tool.dir+".lock")
	if err != nil {
		return err
	}
	defer unlock()

	if tool.listAge() < listLifetime {
		if err := use(tool); err == nil || tool.listAge() < listSuspectAge {
			return err
		}
	}
	if err := tool.update(ctx); err != nil {
		return err
	}
	return use(tool)
}

func (t apt) stamp() string { return filepath.Join(t.dir, "updated") }

func (t apt) listAge() time.Duration {
	info, err := os.Stat(t.stamp())
	if err != nil {
		return listLifetime
	}
	return time.Since(info.ModTime())
}

func (t apt) update(ctx context.Context) error {
	sources, err := t.sources(ctx)
	if err != nil {
		return err
	}
	err = errors.Join(
		os.MkdirAll(filepath.Join(t.dir, "lists", "partial"), 0o755),
		os.MkdirAll(filepath.Join(t.dir, "archives", "partial"), 0o755),
		os.MkdirAll(filepath.Join(t.dir, "empty"), 0o755),
		os.WriteFile(filepath.Join(t.dir, "status"), nil, 0o644),
		os.WriteFile(filepath.Join(t.dir, "sources.list"), []byte(sources), 0o644),
		os.WriteFile(filepath.Join(t.dir, "apt.conf"), []byte(t.config()), 0o644))
	if err != nil {
		return err
	}
	if _, err := t.run(ctx, "", "apt-get", "update", "--error-on=any"); err != nil {
		return err
	}
	return os.WriteFile(t.stamp(), []byte(time.Now().Format(time.RFC3339)), 0o644)
}

// config is read after the system's configuration. It keeps the network
// settings, and replaces the state, the pins and the hooks.
func (t apt) config() string {
	return strings.NewReplacer("DIR", t.dir, "ARCH", string(t.Arch)).Replace(`
#clear APT::Architectures;
#clear APT::Default-Release;
#clear APT::Update;
APT::Architecture "ARCH";
APT::Architectures { "ARCH"; };
APT::Sandbox::User "root";
APT::Get::AllowUnauthenticated "false";
Acquire::AllowInsecureRepositories "false";
Acquire::GzipIndexes "false";
Acquire::Retries "3";
Dir::Cache "DIR";
Dir::Cache::archives "DIR/archives";
Dir::Cache::pkgcache "DIR/pkgcache.bin";
Dir::Cache::srcpkgcache "";
Dir::Etc::preferences "DIR/status";
Dir::Etc::preferencesparts "DIR/empty";
Dir::Etc::sourcelist "DIR/sources.list";
Dir::Etc::sourceparts "DIR/empty";
Dir::State "DIR";
Dir::State::lists "DIR/lists";
Dir::State::status "DIR/status";
`)
}

func (t apt) sources(ctx context.Context) (string, error) {
	keyring := os.Getenv(EnvKeyring)
	if keyring == "" {
		keyring = defaultKeyring
	}
	if _, err := os.Stat(keyring); err != nil {
		return "", fmt.Errorf("%w: install debian-archive-keyring or set %s", err, EnvKeyring)
	}
	archive, security, err := mirrors(ctx)
	if err != nil {
		return "", err
	}
	const line = "deb [signed-by=%s target=Packages] %s %s main\n"
	sources := fmt.Sprintf(line, keyring, archive, t.Suite)
	if !strings.HasSuffix(string(t.Suite), "-backports") {
		sources += fmt.Sprintf(line, keyring, security, t.Suite+"-security")
	}
	return sources, nil
}

// mirrors returns the URLs of the main and the security archive.
func mirrors(ctx context.Context) (archive, security string, err error) {
	archive, security = os.Getenv(EnvMirror), os.Getenv(EnvSecurityMirror)
	if archive == "" {
		targets, err := output(command(ctx, "apt-get", "indextargets", "--no-release-info",
			"--format", "$(REPO_URI) $(RELEASE) $(COMPONENT)"))
		if err != nil {
			return "", "", err
		}
		var systemSecurity string
		if archive, systemSecurity = pickMirrors(targets); archive == "" {
			return "", "", fmt.Errorf("the system's apt sources name no Debian mirror: set %s to the URL of one",
				EnvMirror)
		}
		if security == "" {
			security = systemSecurity
		}
	}
	if security == "" {
		security = strings.TrimSuffix(archive, "/") + "-security"
	}
	return archive, security, nil
}

// pickMirrors finds Debian's archives among lines of "URL suite component".
// Other vendors use Debian's suite names too, so the archive of choice is one
// that also serves the suite's updates.
func pickMirrors(targets string) (archive, security string) {
	releases := []string{"bullseye", "bookworm", "trixie", "forky", "sid", "oldstable", "stable", "testing", "unstable"}
	best := 0
	for line := range strings.Lines(targets) {
		words := strings.Fields(line)
		if len(words) != 3 || words[2] != "main" {
			continue
		}
		url := words[0]
		release, pocket, _ := strings.Cut(words[1], "-")
		if !slices.Contains(releases, release) {
			continue
		}
		rank := 0
		switch {
		case pocket == "security" && security == "":
			security = url
		case pocket == "updates":
			rank = 2
		case pocket == "" && strings.Contains(url, "debian"):
			rank = 1
		}
		if rank > best {
			archive, best = url, rank
		}
	}
	return archive, security
}

func (t apt) run(ctx context.Context, dir, tool string, args ...string) (string, error) {
	cmd := command(ctx, tool, append([]string{"-q", "-c", filepath.Join(t.dir, "apt.conf")}, args...)...)
	cmd.Dir = dir
	return output(cmd)
}

func command(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Env = append(os.Environ(), "LC_ALL=C")
	cmd.WaitDelay = time.Second
	return cmd
}

// output returns what cmd prints, or an error that quotes its complaint.
func output(cmd *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd.Args[0], err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(out), nil
}
