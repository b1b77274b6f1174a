//go:build linux

package conformance

// subjects is the whole suite, in the order in which it runs.
func subjects() []subject {
	return []subject{
		{"Send", sendTests()},
		{"RDMA", rdmaTests()},
	}
}
