// Package rdmacm holds the integration tests of package rdmacm and of goverbs
// rping. They run in an rxe or an mlx5-roce guest.
package rdmacm
