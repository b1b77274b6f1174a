package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// setUp returns options that generate from one spec and the headers in testdata.
func setUp(t *testing.T, specText string) options {
	t.Helper()
	opts := options{trees: trees{"testdata/stable", "testdata/newest"}, specDir: t.TempDir(), outDir: t.TempDir()}
	require.NoError(t, writeTree(opts.specDir, map[string]string{"toy.spec": specText}))
	return opts
}

func readFile(t *testing.T, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return string(text)
}

func goCommand(t *testing.T, dir, goarch string, args ...string) (string, error) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "GOARCH="+goarch, "GOWORK=off", "GOFLAGS=")
	output, err := cmd.CombinedOutput()
	return string(output), err
}

// The output is compiled and used: testdata/use.go checks its bytes against the toy headers.
func TestOutputMatchesC(t *testing.T) {
	opts := setUp(t, readFile(t, "testdata/toy.spec"))
	require.NoError(t, run(t.Context(), opts))
	code := readFile(t, opts.outDir, "toy.go")
	assert.Contains(t, code, "// CreateQPResp is struct toy_create_qp_resp.")
	assert.Contains(t, code, "// TOY_STATE_RTS")
	assert.NotContains(t, code, "TOY_STATE_COUNT")

	module := t.TempDir()
	require.NoError(t, writeTree(module, map[string]string{
		"go.mod":     "module toy\ngo 1.26\n",
		"use.go":     readFile(t, "testdata/use.go"),
		"abi/abi.go": readFile(t, "../../internal/sys/abi/abi.go"),
		"abi/toy.go": code,
	}))
	output, err := goCommand(t, module, "", "run", ".")
	require.NoError(t, err, output)
	assert.Equal(t, readFile(t, "testdata/use.txt"), output)

	// On 386 a uint64 aligns to 4 bytes, so only explicit padding satisfies the assertions.
	output, err = goCommand(t, module, "386", "build", "./abi")
	require.NoError(t, err, output)
	require.NoError(t, writeTree(module,
		map[string]string{"abi/toy.go": strings.Replace(code, "[7]byte", "[3]byte", 1)}))
	output, err = goCommand(t, module, "386", "build", "./abi")
	require.Error(t, err)
	assert.Contains(t, output, "overflows")
}

func TestCheck(t *testing.T) {
	opts := setUp(t, "include toy.h\nconst TOY_IOCTL")
	check := opts
	check.check = true
	require.ErrorContains(t, run(t.Context(), check), "toy.go is stale")
	require.NoError(t, run(t.Context(), opts))
	require.NoError(t, run(t.Context(), check))

	const edited = "package abi\n"
	require.NoError(t, writeTree(opts.outDir, map[string]string{"toy.go": edited}))
	require.ErrorContains(t, run(t.Context(), check), "toy.go is stale")
	assert.Equal(t, edited, readFile(t, opts.outDir, "toy.go"))
}

func TestNewestSeries(t *testing.T) {
	opts := setUp(t, "newest\nexcerpt private.h\nconst TOY_DEPTH")
	require.NoError(t, run(t.Context(), opts))
	assert.Contains(t, readFile(t, opts.outDir, "toy.go"), "const ToyDepth = 99\n")
}

func TestUnknownArea(t *testing.T) {
	opts := setUp(t, "")
	opts.areas = []string{"other"}
	require.EqualError(t, run(t.Context(), opts), "there is no other.spec")
}

func TestBadSpecs(t *testing.T) {
	for line, want := range map[string]string{
		"struct nothing":         "toy.spec:2: the spec's headers do not define struct nothing",
		"union toy_packed":       "toy.spec:2: the spec's headers do not define union toy_packed",
		"enum NOTHING":           "toy.spec:2: the spec's headers do not define enum NOTHING",
		"const NOTHING":          "toy.spec:2:.*NOTHING.* undeclared",
		"include nothing.h":      "nothing.h: No such file",
		"excerpt nothing.h":      "nothing.h: no such file",
		"struct toy_outer":       "toy.spec:2: struct toy_outer: resp: add a line for struct toy_create_qp_resp",
		"struct toy_wide_bits":   "toy.spec:2: .*bit-field wide must be unsigned and lie within one byte",
		"struct toy_signed_bits": "toy.spec:2: .*bit-field delta must be unsigned",
		"struct toy_float":       "toy.spec:2: struct toy_float: ratio: type float has no Go equivalent",
		"const TOY_IOCTL 9x":     "toy.spec gives a name that is not valid Go",
		"enum toy_state State":   `toy.spec:2: "enum toy_state State": unknown keyword or wrong number of words`,
		"typedef toy":            `toy.spec:2: "typedef toy": unknown keyword`,

		"const TOY_IOCTL Twice\nstruct toy_packed Twice": "Twice is declared twice",
	} {
		t.Run(line, func(t *testing.T) {
			opts := setUp(t, "include toy.h\n"+line)
			err := run(t.Context(), opts)
			require.Error(t, err)
			assert.Regexp(t, want, err.Error())
			assert.NoFileExists(t, filepath.Join(opts.outDir, "toy.go"))
		})
	}
}

func TestGoNames(t *testing.T) {
	rules := naming{}.with("ib_", "").with("IB_QPS_", "Old").with("ib_qps_", "QPState").with("ib_uverbs_", "")
	for cName, want := range map[string]string{
		"ib_uverbs_create_qp_resp": "CreateQPResp",
		"IB_QPS_RTR":               "QPStateRTR",
		"IB_MTU_256":               "MTU256",
		"rxe_send_wqe":             "RxeSendWQE",
		"__ipv6__rkey":             "IPv6RKey",
	} {
		assert.Equal(t, want, rules.goName(cName))
	}
}

func FuzzExcerpt(f *testing.F) {
	f.Add("#define A (B + 1)\nenum { B, };\nstatic int f(void) { return '}'; }\nstruct s { int a; } __packed;",
		"const A")
	f.Add("enum {;} }; struct", "struct s\nprefix a_ B # c\nenum a_ T uint8")
	f.Fuzz(func(t *testing.T, source, specText string) {
		s, err := parseSpec("fuzz.spec", specText)
		if err != nil {
			return
		}
		for line := range strings.Lines(excerpt(splitDefinitions(source), s.items)) {
			require.Contains(t, source, strings.TrimSuffix(line, "\n"))
		}
	})
}
