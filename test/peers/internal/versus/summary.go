package versus

import (
	"fmt"
	"math"
)

// A Summary gathers the ratios of many matches.
type Summary struct {
	count, slower int
	logSum, worst float64
	worstName     string
}

// Add counts one match.
func (s *Summary) Add(name string, ratio float64) {
	s.count++
	s.logSum += math.Log(ratio)
	if ratio > 1 {
		s.slower++
	}
	if ratio > s.worst {
		s.worst, s.worstName = ratio, name
	}
}

func (s Summary) String() string {
	mean := math.Exp(s.logSum / float64(s.count))
	return fmt.Sprintf("%d cases, %d above 1; geometric mean %.3f; worst %.3f, in %s",
		s.count, s.slower, mean, s.worst, s.worstName)
}
