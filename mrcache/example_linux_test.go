//go:build amd64 || arm64

package mrcache_test

import (
	"fmt"
	"log"

	"golang.org/x/sys/unix"

	"github.com/goverbs/goverbs/mrcache"
)

func ExampleNotifier() {
	buf, err := unix.Mmap(-1, 0, 1<<16, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		log.Fatal(err)
	}
	n, err := mrcache.OpenNotifier()
	if err != nil {
		log.Fatal(err)
	}
	defer n.Close()
	if err := n.Watch(buf, 7); err != nil {
		log.Panic(err)
	}

	if err := unix.Munmap(buf); err != nil {
		log.Panic(err)
	}
	event, _ := n.Read()
	fmt.Println(event.Cookie, event.Type, event.Len)
	// Output: 7 unmapped 65536
}
