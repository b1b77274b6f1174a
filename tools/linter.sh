#!/bin/bash
# linter.sh VERSION FILE: puts that version of golangci-lint in FILE. Building it
# takes minutes, so an installed one comes first, and then conda-forge's.
set -euo pipefail
version=$1 file=$2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
built=$work/env/bin/golangci-lint

if [[ $(golangci-lint version --short 2>/dev/null) == "$version" ]]; then
	built=$(command -v golangci-lint)
elif ! command -v micromamba >/dev/null ||
	! micromamba create -q -y -p "$work/env" --no-deps --override-channels -c conda-forge "golangci-lint=$version"; then
	GOBIN=${built%/*} go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$version"
fi
install -D "$built" "$file"
