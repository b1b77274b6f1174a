package main

import (
	"regexp"
	"slices"
	"strings"
)

// The kernel's internal headers compile only inside a configured kernel tree, because of their
// functions and private structs. The enums and hardware layouts among them need none of that, so
// the generator hands the compiler just those definitions. This file finds where a definition
// starts and ends; what it means is left to the compiler.

var (
	includeLine = regexp.MustCompile(`(?m)^[ \t]*#[ \t]*include\b.*$`)
	cToken      = regexp.MustCompile(`(?m)^#.*$|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|\w+|\S`)
)

// A definition is a macro, or a top-level struct, union or enum.
type definition struct {
	text    string
	defines []string
	uses    []string
}

// splitDefinitions returns the definitions in preprocessed C whose #define lines were kept.
func splitDefinitions(source string) []definition {
	var (
		defs         []definition
		tokens       []string
		start, depth int
	)
	for _, span := range cToken.FindAllStringIndex(source, -1) {
		token := source[span[0]:span[1]]
		if token[0] == '#' {
			if words := cToken.FindAllString(token[1:], -1); len(words) > 1 && words[0] == "define" {
				defs = append(defs, definition{token, words[1:2], words[2:]})
			}
			continue
		}
		if tokens == nil {
			start = span[0]
		}
		tokens = append(tokens, token)
		switch token {
		case "{":
			depth++
		case "}":
			depth--
		}
		// A function ends at its closing brace, anything else at a semicolon.
		if depth == 0 && (token == ";" || token == "}" && !definesType(tokens)) {
			if definesType(tokens) {
				defs = append(defs, definition{source[start:span[1]], definedNames(tokens), tokens})
			}
			tokens = nil
		}
	}
	return defs
}

func definesType(tokens []string) bool {
	switch kind(tokens[0]) {
	case kindStruct, kindUnion, kindEnum:
		brace := slices.Index(tokens, "{")
		return brace == 1 || brace == 2
	default:
		return false
	}
}

// definedNames returns a type's tag and, for an enum, its members.
func definedNames(tokens []string) []string {
	var names []string
	if tokens[1] != "{" {
		names = append(names, tokens[1])
	}
	if kind(tokens[0]) != kindEnum {
		return names
	}
	parens := 0
	for i, token := range tokens[:len(tokens)-1] {
		switch token {
		case "(":
			parens++
		case ")":
			parens--
		case "{", ",":
			if parens == 0 && tokens[i+1] != "}" {
				names = append(names, tokens[i+1])
			}
		}
	}
	return names
}

// excerpt returns, in their order, the definitions that the items need directly or indirectly.
func excerpt(defs []definition, items []item) string {
	definers := map[string][]int{}
	for i, def := range defs {
		for _, name := range def.defines {
			definers[name] = append(definers[name], i)
		}
	}
	needed := make([]bool, len(defs))
	var need func(names []string)
	need = func(names []string) {
		for _, name := range names {
			for _, i := range definers[name] {
				if !needed[i] {
					needed[i] = true
					need(defs[i].uses)
				}
			}
		}
	}
	for _, it := range items {
		need(cToken.FindAllString(it.cName, -1))
	}
	// Types are already expanded, so macros follow them and cannot apply twice.
	var types, macros strings.Builder
	for i, def := range defs {
		switch {
		case !needed[i]:
		case def.text[0] == '#':
			macros.WriteString(def.text + "\n")
		default:
			types.WriteString(def.text + "\n")
		}
	}
	return types.String() + macros.String()
}
