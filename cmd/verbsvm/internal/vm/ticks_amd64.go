package vm

import "time"

func rdtsc() uint64

// hostTicksKHz measures the counter that QEMU shows an emulated guest as its TSC.
func hostTicksKHz() uint64 {
	ticks0, time0 := readClocks()
	time.Sleep(10 * time.Millisecond)
	ticks1, time1 := readClocks()
	return uint64(float64(ticks1-ticks0) / time1.Sub(time0).Seconds() / 1000)
}

// readClocks reads both clocks at one moment: of a few tries, the least disturbed.
func readClocks() (ticks uint64, now time.Time) {
	shortest := ^uint64(0)
	for range 8 {
		before, t, after := rdtsc(), time.Now(), rdtsc()
		if after-before < shortest {
			shortest, ticks, now = after-before, before, t
		}
	}
	return ticks, now
}
