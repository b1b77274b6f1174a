//go:build !linux || !(amd64 || arm64)

package mrcache

import (
	"fmt"

	"github.com/goverbs/goverbs/uverbs"
)

type uffd struct{}

func openUffd() (*uffd, error) {
	return nil, fmt.Errorf("it needs Linux on amd64 or arm64: %w", uverbs.ErrNotSupported)
}

func (*uffd) register(span) error  { return uverbs.ErrNotSupported }
func (*uffd) unregister(span)      {}
func (*uffd) changing() bool       { return false }
func (*uffd) readable() bool       { return false }
func (*uffd) read() (change, bool) { return change{}, false }
func (*uffd) serve(func())         {}
func (*uffd) close() error         { return nil }
func yieldCPU()                    {}
