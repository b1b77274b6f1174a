// Package siw is the provider for Soft-iWARP, the kernel's iWARP over its own TCP.
// Package uverbs selects it; programs have no need to import it.
//
// Queues are rings that the kernel shares, in which each entry has a valid flag. Receives, polling and arming make no
// system call. A batch of sends makes one, as its doorbell, which sends the first packets itself.
//
// The driver does less than the verbs promise, and this package makes up for it. order.go puts completions in the order
// of their requests, and flush.go ends the requests of a failed QP.
package siw

import (
	"math/rand/v2"

	"github.com/goverbs/goverbs/internal/driver"
	"github.com/goverbs/goverbs/internal/sys/abi"
	"github.com/goverbs/goverbs/internal/sys/kernel"
)

// Provider returns the provider, for package uverbs.
func Provider() driver.Provider { return driver.NewProvider(kernel.Opener(open), nil) }

type device struct{ kernel.Device }

// features lacks Solicited, because siw_rqe_complete in the kernel's siw_qp.c wakes nobody for such a message.
const features = driver.FeatureRC | driver.FeatureRead | driver.FeatureWrite | driver.FeatureUnsignaled |
	driver.FeatureFence | driver.FeatureSRQ | driver.FeatureCQEvents

func open(k *kernel.Context) (driver.Device, error) {
	context, err := k.GetContext(kernel.Payload{Out: kernel.Bytes(&abi.SiwUrespAllocCtx{})})
	if err != nil {
		return nil, err
	}
	attr, err := k.QueryDevice(kernel.Payload{})
	if err != nil {
		return nil, err
	}
	info := kernel.Describe(context, &attr)
	info.Features, info.IWARP = features, true
	info.MaxSGE, info.MaxSRQSGE = min(info.MaxSGE, abi.SiwMaxSGE), min(info.MaxSRQSGE, abi.SiwMaxSGE)
	info.MaxReadSGE = 1 // A read into more buffers would succeed, and fill only the first.
	info.MaxInline, info.MaxSRQDepth = inlineSize, min(info.MaxSRQDepth, maxSRQDepth)
	info.AckTimeout, info.Retries = 0, 0 // TCP has its own.
	info.FixedAddress = true             // siw_reg_user_mr ignores the IOVA.
	info.LastReceiveEvent = false
	info.PinnedRings = false // The kernel allocates them.
	return &device{kernel.Device{Kernel: k, Description: info}}, nil
}

// RegisterMR draws the key's low byte. The kernel draws the other three.
func (d *device) RegisterMR(spec driver.MRSpec) (driver.MR, error) {
	request := abi.SiwUreqRegMR{StagKey: uint8(rand.Uint32())}
	return d.Kernel.RegisterMR(spec, kernel.Payload{In: kernel.Bytes(&request), Out: kernel.Bytes(&abi.SiwUrespRegMR{})})
}
