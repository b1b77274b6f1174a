// Package soak runs mixed traffic through faults for a bounded time, and checks
// that a QP costs the same among many as among few.
package soak
