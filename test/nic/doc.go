// Package nic checks the software ConnectX against unmodified C users of
// libmlx5. They pass on real cards, so they keep the model's rules honest.
package nic
