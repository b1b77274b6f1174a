package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// kind is the keyword of a spec line that asks for a declaration.
type kind string

const (
	kindStruct kind = "struct"
	kindUnion  kind = "union"
	kindEnum   kind = "enum"
	kindConst  kind = "const"
	kindExpr   kind = "expr"
)

const specSuffix = ".spec"

// A spec lists what one output file declares.
type spec struct {
	area     string   // base name of the spec and of its output
	includes []string // uapi headers, as written in #include
	excerpts []string // kernel-internal headers, relative to the source tree
	newest   bool     // the excerpts come from the newest kernel series
	omitted  map[string]bool
	items    []item
	naming   naming // the prefix rules read so far
}

// An item is one requested declaration.
type item struct {
	kind       kind
	cName      string // tag, member of an anonymous enum, macro or expression
	goName     string // empty for an enum whose constants are untyped
	underlying string // Go integer type of a named enum
	naming     naming
	file       string
	line       int
}

func (it item) errorf(format string, args ...any) error {
	return fmt.Errorf("%s:%d: %w", it.file, it.line, fmt.Errorf(format, args...))
}

func loadSpecs(dir string) ([]*spec, error) {
	paths, err := filepath.Glob(filepath.Join(dir, "*"+specSuffix))
	if err != nil {
		return nil, err
	}
	if len(paths) == 0 {
		return nil, fmt.Errorf("no spec files in %s: run from the module's root", dir)
	}
	specs := make([]*spec, len(paths))
	for i, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		if specs[i], err = parseSpec(filepath.Base(path), string(text)); err != nil {
			return nil, err
		}
	}
	return specs, nil
}

func parseSpec(file, text string) (*spec, error) {
	s := &spec{area: strings.TrimSuffix(file, specSuffix), omitted: map[string]bool{}}
	for i, line := range strings.Split(text, "\n") {
		line, _, _ = strings.Cut(line, "#")
		words := strings.Fields(line)
		if len(words) == 0 {
			continue
		}
		it := item{kind: kind(words[0]), naming: s.naming, file: file, line: i + 1}
		if err := s.add(it, words[1:]); err != nil {
			return nil, it.errorf("%q: %w", strings.Join(words, " "), err)
		}
	}
	return s, nil
}

var errSyntax = errors.New("unknown keyword or wrong number of words; see go doc ./tools/gen")

func (s *spec) add(it item, args []string) error {
	switch n := len(args); {
	case it.kind == "include" && n == 1:
		s.includes = append(s.includes, args[0])
	case it.kind == "excerpt" && n == 1:
		s.excerpts = append(s.excerpts, args[0])
	case it.kind == "newest" && n == 0:
		s.newest = true
	case it.kind == "omit" && n == 1:
		s.omitted[args[0]] = true
	case it.kind == "prefix" && (n == 1 || n == 2):
		s.naming = s.naming.with(args[0], strings.Join(args[1:], ""))
	default:
		if err := it.parse(args); err != nil {
			return err
		}
		s.items = append(s.items, it)
	}
	return nil
}

func (it *item) parse(args []string) error {
	named := it.kind == kindStruct || it.kind == kindUnion || it.kind == kindConst
	switch n := len(args); {
	case named && n == 1:
		it.cName, it.goName = args[0], it.naming.goName(args[0])
	case named && n == 2:
		it.cName, it.goName = args[0], args[1]
	case it.kind == kindEnum && n == 1:
		it.cName = args[0]
	case it.kind == kindEnum && n == 3:
		it.cName, it.goName, it.underlying = args[0], args[1], args[2]
	case it.kind == kindExpr && n >= 2:
		it.goName, it.cName = args[0], strings.Join(args[1:], " ")
	default:
		return errSyntax
	}
	return nil
}
