// Package api tests what holds across all the public packages. It needs no device.
package api
