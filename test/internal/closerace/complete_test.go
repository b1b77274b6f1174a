package closerace

import (
	"go/ast"
	"go/parser"
	"go/token"
	"net/netip"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/goverbs/goverbs/uverbs"
)

func calledMethods() (names []string) {
	for _, s := range append(subjects(), networkSubjects(netip.Addr{})...) {
		names = append(names, s.methods()...)
	}
	return names
}

func TestEveryMethodIsRaced(t *testing.T) {
	kinds := []reflect.Type{reflect.TypeFor[uverbs.Batch]()}
	for _, s := range append(subjects(), networkSubjects(netip.Addr{})...) {
		kinds = append(kinds, s.kind())
	}
	for _, kind := range kinds {
		assert.Empty(t, uncalled(kind, calledMethods()), "add a Call for each to the Subject of its type")
	}
	for _, s := range networkSubjects(netip.Addr{}) { // Both packages have a Conn and a Listener.
		assert.Empty(t, uncalled(s.kind(), s.methods()))
	}
}

// Reflection cannot list the types of a package, so this reads the source.
func TestEveryClosableTypeIsRaced(t *testing.T) {
	called := calledMethods()
	for _, pkg := range []string{"uverbs", "mrcache", "eventq", "rdmacm", "rdmanet"} {
		paths, err := filepath.Glob(filepath.Join("..", "..", "..", pkg, "*.go"))
		require.NoError(t, err)
		var closable []string
		for _, path := range paths {
			if !strings.HasSuffix(path, "_test.go") {
				closable = append(closable, closableTypes(t, path)...)
			}
		}
		require.NotEmpty(t, closable)
		for _, name := range closable {
			assert.Contains(t, called, name+".Close", "add a Subject for %s.%s", pkg, name)
		}
	}
}

// closableTypes returns the exported types whose Close method is in a file.
func closableTypes(t *testing.T, path string) (names []string) {
	file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
	require.NoError(t, err)
	for _, declaration := range file.Decls {
		method, ok := declaration.(*ast.FuncDecl)
		if !ok || method.Recv == nil || method.Name.Name != "Close" {
			continue
		}
		for node := range ast.Preorder(method.Recv.List[0].Type) {
			if name, ok := node.(*ast.Ident); ok {
				if name.IsExported() {
					names = append(names, name.Name)
				}
				break // What follows is a type parameter.
			}
		}
	}
	return names
}
