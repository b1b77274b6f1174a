package efa

import (
	"fmt"
	"strconv"
	"strings"
)

// Config selects the features in which generations of the adapter differ.
type Config struct {
	Read     bool   // RDMA read, and with it a settable RNR retry count
	Write    bool   // RDMA write
	Events   bool   // completion interrupts
	SubCQs   int    // rings that make up one CQ
	MaxBatch int    // descriptors allowed between two doorbells; 0 is no limit
	Seed     uint64 // decides the order of SRD requests
}

// DefaultConfig has every feature.
func DefaultConfig() Config {
	return Config{Read: true, Write: true, Events: true, SubCQs: 2, MaxBatch: 16, Seed: 1}
}

const maxSubCQs = 8

// ParseConfig applies options such as "write=off" or "sub-cqs=4" to the default.
func ParseConfig(options []string) (Config, error) {
	c := DefaultConfig()
	for _, option := range options {
		var err error
		switch name, value, _ := strings.Cut(option, "="); name {
		case "read":
			c.Read, err = parseSwitch(value)
		case "write":
			c.Write, err = parseSwitch(value)
		case "events":
			c.Events, err = parseSwitch(value)
		case "sub-cqs":
			c.SubCQs, err = parseCount(value, 1, maxSubCQs)
		case "max-batch":
			c.MaxBatch, err = parseCount(value, 0, maxSendDepth)
		case "seed":
			c.Seed, err = strconv.ParseUint(value, 0, 64)
		default:
			return c, fmt.Errorf("efa has no option %q; it has read, write, events, sub-cqs, max-batch and seed", name)
		}
		if err != nil {
			return c, fmt.Errorf("efa option %q: %w", option, err)
		}
	}
	return c, nil
}

func parseSwitch(value string) (bool, error) {
	if value != "on" && value != "off" {
		return false, fmt.Errorf("%q is neither on nor off", value)
	}
	return value == "on", nil
}

func parseCount(value string, least, most int) (int, error) {
	n, err := strconv.Atoi(value)
	if err != nil || n < least || n > most {
		return 0, fmt.Errorf("%q is not a number from %d to %d", value, least, most)
	}
	return n, nil
}
