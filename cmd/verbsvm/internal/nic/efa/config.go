package efa

import (
	"github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/kit"
	"github.com/goverbs/goverbs/cmd/verbsvm/internal/nic/pci"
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

// parse applies options such as "write=off" or "sub-cqs=4".
func (c *Config) parse(words []string) error {
	return kit.Options{
		"read":      kit.Switch(&c.Read),
		"write":     kit.Switch(&c.Write),
		"events":    kit.Switch(&c.Events),
		"sub-cqs":   kit.Number(&c.SubCQs, 1, maxSubCQs),
		"max-batch": kit.Number(&c.MaxBatch, 0, maxSendDepth),
		"seed":      kit.Number(&c.Seed, 0, 1<<64-1),
	}.Parse("efa", words)
}

// NewModel returns an adapter with the options of a command line.
func NewModel(options []string) (pci.Model, error) {
	config := DefaultConfig()
	if err := config.parse(options); err != nil {
		return nil, err
	}
	return New(config), nil
}
