// Package rdmanet holds the integration tests of package rdmanet and of goverbs
// cat. They run in an rxe guest; those named TestStream also on mlx5-roce.
package rdmanet
