// Package peers is the root of the tests that need cgo or another module: the C
// libraries as oracle, peer and baseline, and the suites that run over rdmanet.
package peers
