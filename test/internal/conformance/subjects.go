package conformance

// subjects is the whole suite, in the order in which it runs.
func subjects() []subject {
	return []subject{
		{"Device", deviceTests()},
		{"Send", sendTests()},
		{"RDMA", rdmaTests()},
		{"Atomic", atomicTests()},
		{"Memory", memoryTests()},
		{"Window", windowTests()},
		{"Datagram", datagramTests()},
		{"SRQ", srqTests()},
		{"XRC", xrcTests()},
		{"DC", dcTests()},
		{"DeviceMemory", deviceMemoryTests()},
		{"CQ", cqTests()},
		{"Clock", clockTests()},
		{"Wait", waitTests()},
		{"Batch", batchTests()},
		{"Queue", queueTests()},
		{"Connect", connectTests()},
		{"IWARP", iwarpTests()},
		{"State", stateTests()},
		{"Failure", failureTests()},
		{"Lifetime", lifetimeTests()},
		{"Stats", statsTests()},
		{"Limits", limitTests()},
		{"Unsupported", unsupportedTests()},
		{"Allocation", allocationTests()},
		{"Random", randomTests()},
	}
}
