// Package siw tests the provider for Soft-iWARP, and what is particular to iWARP in the packages above it, in a guest.
package siw
