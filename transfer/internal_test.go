package transfer

import (
	"testing"

	"github.com/goverbs/goverbs/uverbs"

	"github.com/stretchr/testify/assert"
)

func TestReadsAfterABadResponseAreNeitherEmptyNorTooLong(t *testing.T) {
	for _, c := range []struct{ mtu, device, want int }{
		{1024, burstBytes, 1024},
		{0, burstBytes, burstBytes}, // A lane on iWARP has no endpoint.
		{4096, 512, 512},
	} {
		l := &lane{route: route{local: &rail{largest: c.device}}, slot: &slot{readsByMTU: true},
			queuePair: &queuePair{endpoint: uverbs.Endpoint{MTU: c.mtu}}}
		assert.Equal(t, c.want, l.largest(opRead))
	}
}
