// Package conformance is the behaviour suite that every provider must pass. It
// uses the public API alone, and checks effects: payloads, completions, events
// and what is left behind.
//
// A test skips only where the table in table.go says that the provider or the
// kernel lacks something. The table is itself checked against the device.
package conformance
