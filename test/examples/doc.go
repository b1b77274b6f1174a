// Package examples runs the programs under examples/ as their users would.
package examples
