//go:build !linux

package mrcache

// takesMappingForGo has nothing to guard where no device pins pages.
func takesMappingForGo() bool { return false }
