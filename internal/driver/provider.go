package driver

// A Provider opens the devices of one kernel driver. It has no methods and no
// exported fields, so that the one function that a provider's package exports
// adds nothing to the public API.
type Provider struct {
	open    func(Node) (Device, error)
	explain func(vendor uint32) string
}

// NewProvider returns the provider that opens devices with open. explain, which
// may be nil, puts the Vendor code of a failed completion in words, or returns "".
func NewProvider(open func(Node) (Device, error), explain func(vendor uint32) string) Provider {
	return Provider{open, explain}
}

// Open opens a device of p's driver.
func Open(p Provider, n Node) (Device, error) { return p.open(n) }

// Explain returns what p knows about the Vendor code of a failed completion.
func Explain(p Provider, vendor uint32) string {
	if p.explain == nil {
		return ""
	}
	return p.explain(vendor)
}
