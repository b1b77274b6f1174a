package connectx

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestMessagesStayInTheirPartitionAndReachOnlyTheirPort(t *testing.T) {
	const limited, full, other, empty = 0, 1, 2, 3
	card := Options{TwoPorts: true, PKeys: []uint16{0x7fff, 0xffff, 0x8001}}
	type side struct{ port, pkeyIndex uint64 }
	for name, c := range map[string]struct {
		from, to side
		lid      uint32
		down     uint32
		arrives  bool
	}{
		"full members":             {from: side{1, full}, to: side{1, full}, lid: 1, arrives: true},
		"limited to full":          {from: side{1, limited}, to: side{1, full}, lid: 1, arrives: true},
		"limited members":          {from: side{1, limited}, to: side{1, limited}, lid: 1},
		"another partition":        {from: side{1, other}, to: side{1, full}, lid: 1},
		"empty entries":            {from: side{1, empty}, to: side{1, empty}, lid: 1},
		"to the second port":       {from: side{1, full}, to: side{2, full}, lid: 2, arrives: true},
		"to the wrong port":        {from: side{1, full}, to: side{2, full}, lid: 1},
		"from a port that is down": {from: side{1, full}, to: side{2, full}, lid: 2, down: 1},
		"to a port that is down":   {from: side{1, full}, to: side{2, full}, lid: 2, down: 2},
	} {
		card.DownPort = c.down
		r := newRig(t, card)
		a, b := r.newEnd(serviceRC, nil), r.newEnd(serviceRC, nil)
		a.connect(b, fields{pathPort: c.from.port, pathPKeyIndex: c.from.pkeyIndex, pathLID: uint64(c.lid)})
		b.connect(a, fields{pathPort: c.to.port, pathPKeyIndex: c.to.pkeyIndex})
		route := r.device.routeOf(r.device.qps.Get(a.number), &wqe{})
		assert.Equal(t, c.arrives, r.device.target(route) != nil, name)
	}
}

func TestPortOptions(t *testing.T) {
	var o Options
	assert.NoError(t, o.parse([]string{"ports=2", "down=1", "pkeys=0x7FFF: 0x8001", "ordering=relaxed"}))
	assert.Equal(t, Options{TwoPorts: true, DownPort: 1, PKeys: []uint16{0x7fff, 0x8001}, RelaxedOnly: true}, o)
	for word, cause := range map[string]string{"roce=off": "mlx5-roce", "down=1": "ports=2", "pkeys=0x10000": "65535"} {
		assert.ErrorContains(t, new(Options).parse([]string{word}), cause)
	}
	assert.ErrorContains(t, (&Options{Ethernet: true}).parse([]string{"ports=2"}), "InfiniBand")
}
