//go:build !linux

package pci

import (
	"errors"
	"os"
)

// Sharing guest memory needs memfd, so models attach only on Linux.

type socket struct{ *os.File }

func newSocket(f *os.File) socket                   { return socket{f} }
func socketPair() (socket, *os.File, error)         { return socket{}, nil, errors.ErrUnsupported }
func (socket) receive([]byte) ([]int, error)        { return nil, errors.ErrUnsupported }
func (socket) shutdown()                            {}
func (s socket) close()                             { _ = s.Close() }
func closeAll([]int)                                {}
func signal(int)                                    {}
func mapShared(int, uint64, uint64) ([]byte, error) { return nil, errors.ErrUnsupported }
func unmap([]byte)                                  {}
