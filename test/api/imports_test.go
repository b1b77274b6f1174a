package api

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/goverbs/goverbs/"

// dependencies returns the packages of this module that each of its packages links, tests left out.
func dependencies(t *testing.T) map[string][]string {
	list := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, module+"...")
	list.Env = append(os.Environ(), "GOOS=linux", "GOARCH=amd64")
	out, err := list.Output()
	require.NoError(t, err)
	imports := map[string][]string{}
	for line := range strings.Lines(string(out)) {
		var ours []string
		for _, path := range strings.Fields(line) {
			if short, ok := strings.CutPrefix(path, module); ok {
				ours = append(ours, short)
			}
		}
		imports[ours[0]] = ours[1:]
	}
	require.Contains(t, imports, "uverbs")
	return imports
}

// layers lists the packages from the bottom up, each with all below its folder. A package imports only from its own
// layer and lower ones.
var layers = [][]string{
	{"mmio", "eventq", "internal"}, // what belongs to no layer above
	{"internal/driver"},
	{"internal/queue", "internal/sys", "internal/wqe", "internal/llq", "uverbs/ioctl"},
	{"providers"},
	{"internal/providers", "internal/machine", "internal/hostport"},
	{"uverbs"},
	{"rdmacm", "mrcache"},
	{"rdmanet", "transfer"},
	{"cmd", "examples", "tools"},
	{"uverbstest"},
	{"test"},
}

func within(path, folder string) bool { return path == folder || strings.HasPrefix(path, folder+"/") }

func layerOf(t *testing.T, path string) (layer int) {
	longest := ""
	for i, folders := range layers {
		for _, folder := range folders {
			if within(path, folder) && len(folder) > len(longest) {
				layer, longest = i, folder
			}
		}
	}
	require.NotEmpty(t, longest, "put %s in a layer", path)
	return layer
}

// So the contract knows no kernel, and no program links uverbstest unless it imports that itself.
func TestImportsPointDown(t *testing.T) {
	for from, imports := range dependencies(t) {
		for _, to := range imports {
			assert.GreaterOrEqual(t, layerOf(t, from), layerOf(t, to), "%s imports %s", from, to)
		}
	}
}

func TestKernelAndVendorsStayBehindTheContract(t *testing.T) {
	for from, imports := range dependencies(t) {
		aboveContract := slices.ContainsFunc([]string{"uverbs", "rdmacm", "rdmanet", "mrcache", "transfer",
			"uverbstest"},
			func(folder string) bool { return within(from, folder) && from != "uverbs/ioctl" })
		for _, to := range imports {
			assert.False(t, aboveContract && within(to, "internal/sys"), "%s imports the kernel layer, %s", from, to)
			vendor := strings.Join(strings.SplitN(to+"/", "/", 3)[:2], "/")
			mayImport := from == "internal/providers" || within(from, vendor) || within(from, "test")
			assert.True(t, !within(to, "providers") || mayImport, "%s imports %s; only the table may", from, to)
		}
	}
}

func TestOneFileOfUverbsKnowsAVendor(t *testing.T) {
	files, err := filepath.Glob("../../uverbs/*.go")
	require.NoError(t, err)
	files = slices.DeleteFunc(files, func(name string) bool {
		source, err := os.ReadFile(name)
		require.NoError(t, err)
		return !regexp.MustCompile(`internal/(wqe|llq)"|Provider [!=]= "`).Match(source)
	})
	assert.Equal(t, []string{filepath.FromSlash("../../uverbs/fastpath.go")}, files)
}
