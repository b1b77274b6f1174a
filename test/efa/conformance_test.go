//go:build integration && linux

package efa

import (
	"flag"
	"testing"

	"github.com/goverbs/goverbs/test/internal/conformance"
	"github.com/goverbs/goverbs/uverbs"
)

var firstGeneration = flag.Bool("first-generation", false, "expect a device without RDMA and completion events")

func TestConformance(t *testing.T) {
	target := conformance.Target{Provider: "efa", Device: deviceName}
	if *firstGeneration {
		target.Without = uverbs.FeatureRead | uverbs.FeatureWrite | uverbs.FeatureCQEvents
	}
	conformance.Run(t, target)
}
