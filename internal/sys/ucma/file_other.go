//go:build !linux || !(amd64 || arm64)

package ucma

import (
	"context"
	"errors"
)

type file struct{ fd int }

func openFile(chan<- struct{}) (*file, error) { return nil, errors.ErrUnsupported }

func (*file) writeUntil(context.Context, []byte, *uint32) error { return errors.ErrUnsupported }

func (*file) write([]byte) error { return errors.ErrUnsupported }
func (*file) close() error       { return nil }
