package uverbs

import (
	"time"

	"github.com/goverbs/goverbs/internal/driver"
)

// Ticks is a reading of a device's clock, which runs at [Attributes.ClockHz].
type Ticks uint64

// Now reads the device's clock. It replaces ibv_query_rt_values_ex.
func (d *Device) Now() (Ticks, error) {
	clock, err := d.enterClock()
	if err != nil {
		return 0, failure("read clock", d, err)
	}
	defer d.leave()
	ticks, err := clock.Ticks()
	return Ticks(ticks), failure("read clock", d, err)
}

// Time converts a recent reading, such as a [Completion.Timestamp], by the
// kernel's current calibration. The result is the time of the device's PTP
// clock, which follows the system's only if something keeps them in step.
func (d *Device) Time(t Ticks) (time.Time, error) {
	clock, err := d.enterClock()
	if err != nil {
		return time.Time{}, failure("convert timestamp", d, err)
	}
	defer d.leave()
	when, err := clock.Time(uint64(t))
	return when, failure("convert timestamp", d, err)
}

func (d *Device) enterClock() (driver.Clock, error) {
	clock, err := extension[driver.Clock](d, FeatureTimestamps)
	if err != nil {
		return nil, err
	}
	return clock, d.enter()
}
