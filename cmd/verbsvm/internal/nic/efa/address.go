package efa

// noHandle stands in a completion for a sender to whom the receiver has no address handle.
const noHandle = 0xffff

type protectionDomain struct {
	number  uint32
	handles map[address]uint32 // the handle number for each destination
}

// addressHandle is shared by everyone in a PD who asked for the same destination.
type addressHandle struct {
	pd          *protectionDomain
	destination address
	users       int
}

func (d *Device) allocPD(command) answer {
	pd := &protectionDomain{handles: map[address]uint32{}}
	var ok bool
	if pd.number, ok = d.pds.Add(pd); !ok {
		return answer{status: adminNoResources}
	}
	return succeed(uint16(pd.number))
}

func (d *Device) createAH(c command) answer {
	args := arguments[struct {
		Destination address
		PD          uint16
	}](c)
	pd := d.pds.Get(uint32(args.PD))
	if pd == nil {
		return d.refuse("address handle in PD %d, which does not exist", args.PD)
	}
	number, ok := pd.handles[args.Destination]
	if !ok {
		if number, ok = d.ahs.Add(&addressHandle{pd: pd, destination: args.Destination}); !ok {
			return answer{status: adminNoResources}
		}
		pd.handles[args.Destination] = number
	}
	d.ahs.Get(number).users++
	return succeed(uint16(number))
}

func (d *Device) destroyAH(c command) answer {
	ah := d.ahs.Get(c.number())
	if ah == nil {
		return d.refuse("there is no address handle %d to destroy", c.number())
	}
	if ah.users--; ah.users == 0 {
		delete(ah.pd.handles, ah.destination)
		d.ahs.Remove(c.number())
		d.scheduleWire()
	}
	return answer{}
}
