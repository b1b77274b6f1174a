// Package sample stands for a user's package whose tests need an RDMA device.
package sample

import "os"

// Exists reports whether there is a device of that name.
func Exists(device string) bool {
	_, err := os.Stat("/sys/class/infiniband/" + device)
	return err == nil
}
