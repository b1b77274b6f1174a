// Gen writes internal/sys/abi from Linux's headers. Run it from the module's root:
//
//	go run ./tools/gen [-check] [-source DIR] [-newest-source DIR] [AREA...]
//
// Each file tools/gen/spec/AREA.spec becomes internal/sys/abi/AREA.go. A C compiler ($CC, or gcc)
// decides every layout and value, and gen reads them from its debugging information. The headers
// come from Debian's linux-source-6.12, which is downloaded once into the user's cache.
//
// A spec has one request a line, and # starts a comment:
//
//	include HEADER             a uapi header, as in #include
//	excerpt PATH               a kernel-internal header; list it after those it depends on
//	newest                     take the excerpts from the kernel in Debian's backports
//	prefix C_PREFIX [GoPrefix] respell the start of later names; the longest match wins
//	struct TAG [GoName]        a struct; list the structs and unions that it contains too
//	union TAG [GoName]         a union
//	enum NAME [GoType uint32]  every member of the enum with this tag or member; untyped by default
//	omit MEMBER                leave out one enum member
//	const NAME [GoName]        a macro, or one enum member
//	expr GoName EXPRESSION     a constant C expression
//
// Flexible arrays are dropped. A member that is packed more tightly than Go allows becomes a byte
// array, and a pointer becomes a uint64. A bit-field gets a getter and a setter; it must be
// unsigned and lie within one byte.
package main

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

type options struct {
	trees
	specDir string
	outDir  string
	areas   []string
	check   bool
}

func main() {
	opts := options{specDir: "tools/gen/spec", outDir: "internal/sys/abi"}
	flag.StringVar(&opts.stable, "source", "", "use the kernel source in `dir`, not Debian's "+stablePackage)
	flag.StringVar(&opts.newest, "newest-source", "", "use the kernel source in `dir`, not Debian's backport")
	flag.BoolVar(&opts.check, "check", false, "write nothing, and fail if the output is stale")
	flag.Parse()
	opts.areas = flag.Args()
	if err := run(context.Background(), opts); err != nil {
		fmt.Fprintln(os.Stderr, "gen:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, opts options) error {
	specs, err := loadSpecs(opts.specDir)
	if err != nil {
		return err
	}
	chosen, err := choose(specs, opts.areas)
	if err != nil {
		return err
	}
	if err := opts.fetchMissing(ctx, chosen); err != nil {
		return err
	}
	scratch, err := os.MkdirTemp("", "goverbs-gen")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	cc, err := newCompiler(opts.trees, scratch)
	if err != nil {
		return err
	}
	layouts := layouter{listedRecords(specs)}
	var errs []error
	for _, s := range chosen {
		code, err := generate(ctx, cc, layouts, s)
		if err == nil {
			err = update(filepath.Join(opts.outDir, s.area+".go"), code, opts.check)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// choose returns the specs of the given areas, or all of them.
func choose(specs []*spec, areas []string) ([]*spec, error) {
	if len(areas) == 0 {
		return specs, nil
	}
	var chosen []*spec
	for _, area := range areas {
		i := slices.IndexFunc(specs, func(s *spec) bool { return s.area == area })
		if i < 0 {
			return nil, fmt.Errorf("there is no %s%s", area, specSuffix)
		}
		chosen = append(chosen, specs[i])
	}
	return chosen, nil
}

func listedRecords(specs []*spec) map[string]string {
	listed := map[string]string{}
	for _, s := range specs {
		for _, it := range s.items {
			if it.kind == kindStruct || it.kind == kindUnion {
				listed[string(it.kind)+" "+it.cName] = it.goName
			}
		}
	}
	return listed
}

func generate(ctx context.Context, cc compiler, layouts layouter, s *spec) ([]byte, error) {
	u, err := cc.compile(ctx, s)
	if err != nil {
		return nil, fmt.Errorf("%s%s: %w", s.area, specSuffix, err)
	}
	e := emitter{layouter: layouts, spec: s, unit: u}
	return e.file()
}

// update makes the file hold code or, when checking, reports that it does not.
func update(path string, code []byte, check bool) error {
	old, err := os.ReadFile(path)
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	case bytes.Equal(old, code):
		return nil
	case check:
		return fmt.Errorf("%s is stale: run go run ./tools/gen", path)
	default:
		return os.WriteFile(path, code, 0o644)
	}
}
