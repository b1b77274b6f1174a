package main

import (
	"errors"
	"flag"
	"math"
	"net"
	"strconv"
	"time"

	"github.com/goverbs/goverbs/cmd/goverbs/internal/peering"
	"github.com/goverbs/goverbs/uverbs"
)

const (
	defaultTCPPort     = 18515 // that of the stock tools and of perftest
	defaultPeerTimeout = 30 * time.Second
)

// declarePeerFlags declares the flags of the two-host commands. The tools that
// they follow disagree on the name of the one for the GID index.
func declarePeerFlags(fs *flag.FlagSet, o *peering.Options, gidFlag string) {
	fs.StringVar(&o.Device, "d", "", "use this `device` (default: the one on the way to the peer)")
	fs.IntVar(&o.Port, "i", 0, "use this `port` of the device (default: an active one)")
	declareGIDFlag(fs, o, gidFlag)
	fs.IntVar(&o.TCPPort, "p", defaultTCPPort, "meet on this TCP `port`")
	fs.BoolVar(&o.Events, "e", false, "sleep until completions arrive, instead of polling")
	fs.DurationVar(&o.Timeout, "timeout", defaultPeerTimeout, "give up on a peer that is silent for this `duration`")
}

// finishPeerFlags takes the host, if there is one, and checks the flags.
func finishPeerFlags(o *peering.Options, host []string, mtu int) error {
	if len(host) > 0 {
		o.Host = host[0]
		if _, _, err := net.SplitHostPort(o.Host); err == nil || o.Host == "" {
			return usagef("%q is no host: give a name or an address, and the port with -p", o.Host)
		}
	}
	switch {
	case o.TCPPort < 1 || o.TCPPort > math.MaxUint16:
		return usagef("-p must be from 1 to %d", math.MaxUint16)
	case o.Port < 0:
		return usagef("-i cannot be negative")
	case o.Timeout <= 0:
		return usagef("-timeout must be positive")
	case mtu != 0 && (mtu < 256 || mtu > 4096 || mtu&(mtu-1) != 0):
		return usagef("-m must be 256, 512, 1024, 2048 or 4096")
	}
	return nil
}

func declareGIDFlag(fs *flag.FlagSet, o *peering.Options, name string) {
	fs.Func(name, "use the GID with this `index` (default: one that suits the peer)", func(text string) error {
		index, err := strconv.ParseUint(text, 10, 8)
		if err != nil {
			return errors.New("want a number from 0 to 255")
		}
		o.GIDIndex = uverbs.Set(int(index))
		return nil
	})
}
