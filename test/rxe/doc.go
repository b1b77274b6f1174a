// Package rxe holds the tests that run on Soft-RoCE in a verbsvm guest: the
// conformance suite, and what needs root, a second process or the network's
// settings.
package rxe
