// Package mlx5 tests the mlx5 provider through the kernel's mlx5 drivers, on the
// software ConnectX. "make test-mlx5" runs it on several kinds of card.
package mlx5
