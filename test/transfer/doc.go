// Package transfer tests package transfer on real kernels, in guests.
package transfer
