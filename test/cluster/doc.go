// Package cluster tests, in guests, what hosts of real clusters do: namespaces, control groups, bonds and outages.
package cluster
