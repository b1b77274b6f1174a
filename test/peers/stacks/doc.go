// Package stacks runs nettest, net/http, crypto/tls and gRPC over rdmanet.
package stacks
