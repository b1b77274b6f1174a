// Package rsockets tests rdmanet against librdmacm's rsockets, and times the two.
package rsockets
