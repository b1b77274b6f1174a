//go:build integration && linux

package efa

import (
	"testing"

	"github.com/goverbs/goverbs/test/internal/conformance"
)

func TestConformance(t *testing.T) {
	conformance.Run(t, conformance.Target{Provider: "efa", Device: deviceName})
}
