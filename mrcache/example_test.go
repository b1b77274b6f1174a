package mrcache_test

import (
	"log"

	"github.com/goverbs/goverbs/mrcache"
	"github.com/goverbs/goverbs/uverbs"
)

func Example() {
	dev, err := uverbs.Open("")
	if err != nil {
		log.Fatal(err)
	}
	defer dev.Close()
	pd, err := dev.AllocPD()
	if err != nil {
		log.Panic(err)
	}
	cache, err := mrcache.New(pd, mrcache.Config{MaxBytes: 256 << 20})
	if err != nil {
		log.Panic(err)
	}
	defer cache.Close()

	buf := make([]byte, 1<<20)
	for _, part := range [][]byte{buf, buf[4096:8192]} { // the second is a hit
		region, err := cache.Acquire(part, 0)
		if err != nil {
			log.Panic(err)
		}
		// Post region.Local() and wait for the completion. Then:
		region.Release()
	}
	log.Printf("%+v", cache.Stats())
}
