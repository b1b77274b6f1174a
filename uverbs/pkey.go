package uverbs

import "math"

// A PKey is an InfiniBand partition key (P_Key). Its top bit marks full membership. Two limited members cannot talk.
type PKey uint16

const (
	fullMember  PKey = 0x8000
	defaultPKey PKey = 0xffff
)

// isFull is false for an empty entry, whose partition is zero.
func (k PKey) isFull() bool { return k > fullMember }

// PKeys returns a port's partition table, as ibv_query_pkey does for each entry. A key's position is its
// [QPConfig.PKeyIndex].
func (d *Device) PKeys(port int) ([]PKey, error) {
	return produce(d, "query P_Keys", func() ([]PKey, error) {
		p, err := d.queryPort(port)
		if err != nil {
			return nil, err
		}
		return d.queryPKeys(p, p.PKeyTableSize)
	})
}

func (d *Device) queryPKeys(port Port, count int) ([]PKey, error) {
	raw, err := d.provider.QueryPKeys(uint8(port.Number), count)
	keys := make([]PKey, len(raw))
	for i, key := range raw {
		keys[i] = PKey(key)
	}
	return keys, err
}

// findPKey returns the first entry that is wanted, or -1. Each entry can cost a command to the firmware, so it reads
// the rest of the table only if the first will not do.
func (d *Device) findPKey(port Port, wanted func(index int, key PKey) bool) (int, PKey, error) {
	l := &d.links[port.Number-1]
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, count := range []int{min(1, port.PKeyTableSize), port.PKeyTableSize} {
		if len(l.pkeys) < count {
			keys, err := d.queryPKeys(port, count)
			if err != nil {
				return -1, 0, err
			}
			l.pkeys = keys
		}
		for i, key := range l.pkeys {
			if wanted(i, key) {
				return i, key, nil
			}
		}
	}
	return -1, 0, nil
}

// defaultPKey returns the first partition of which the port is a full member. Failing that it takes the first entry,
// as it does where the table cannot be read because /sys is missing.
func (d *Device) defaultPKey(port Port) (index int, key PKey) {
	if port.LinkLayer != LinkInfiniBand {
		return 0, defaultPKey
	}
	index, key, err := d.findPKey(port, func(_ int, key PKey) bool { return key.isFull() })
	if err != nil {
		return 0, defaultPKey
	}
	return max(index, 0), key
}

// choosePKey returns the index for a config's PKey and PKeyIndex, and the key if the config asks for one.
func (d *Device) choosePKey(port Port, key PKey, index int) (int, PKey, error) {
	if err := inRange("PKeyIndex", index, 0, min(max(port.PKeyTableSize-1, 0), math.MaxUint16)); err != nil {
		return 0, 0, err
	}
	if key == 0 && index == 0 {
		index, _ = d.defaultPKey(port)
		return index, 0, nil
	}
	found, foundKey, err := d.findPKey(port, func(i int, k PKey) bool {
		return (index == 0 || i == index) && (key == 0 || k == key)
	})
	switch {
	case key == 0: // The index is enough, also without /sys.
		return index, foundKey, nil
	case err == nil && found < 0 && index != 0:
		err = faultf(ErrInvalid, "port %d does not have the P_Key %#x at PKeyIndex %d", port.Number, uint16(key), index)
	case err == nil && found < 0:
		err = faultf(ErrUnreachable, "port %d does not have the P_Key %#x; ask the subnet manager's operator for it",
			port.Number, uint16(key))
	}
	return found, key, err
}
