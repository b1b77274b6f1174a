package efa

import "github.com/goverbs/goverbs/test/peers/internal/pretend"

// Adapter describes an adapter for the tests of other packages.
func Adapter() pretend.Device { return pretendDevice(2, true) }
