//go:build !linux || !(amd64 || arm64)

package kernel

import "time"

// A CompletionChannel cannot be opened on this platform.
type CompletionChannel struct{ fd int }

func (*Context) OpenCompletionChannel() (*CompletionChannel, error) { return nil, errPlatform }

func (*CompletionChannel) Serve(func())                {}
func (*CompletionChannel) Watch(bool) error            { return errPlatform }
func (*CompletionChannel) Sleep(time.Duration) bool    { return false }
func (*CompletionChannel) Kick()                       {}
func (*CompletionChannel) Take() (Cookie, bool, error) { return 0, false, errPlatform }
func (*CompletionChannel) Close() error                { return nil }
