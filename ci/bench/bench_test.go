// Package bench holds the speed and memory targets. Each is a ratio of two things measured in the
// same run, so it means the same on any machine. make bench runs them.
package bench

import (
	"slices"
	"testing"
	"time"
)

// compare times ours against theirs in turns, after one unmeasured turn each, and holds the ratio
// of the medians against the target. It takes at least 5 turns, and more for about 3 seconds. A target
// of a few percent gets 20 seconds, or noise would decide it.
func compare(b *testing.B, name string, target float64, ours, theirs func()) {
	b.Helper()
	ours()
	theirs()
	var ourTimes, theirTimes []time.Duration
	duration := 3 * time.Second
	if target > 1 && target < 1.2 {
		duration = 20 * time.Second
	}
	for start := time.Now(); len(ourTimes) < 5 || time.Since(start) < duration; {
		ourTimes = append(ourTimes, timed(ours))
		theirTimes = append(theirTimes, timed(theirs))
	}
	holdTimes(b, name, target, median(ourTimes), median(theirTimes))
}

// holdTimes holds the ratio of two times against the target.
func holdTimes(b *testing.B, name string, target float64, ours, theirs time.Duration) {
	b.Helper()
	b.Logf("%s: %v against %v", name, ours.Round(time.Microsecond), theirs.Round(time.Microsecond))
	hold(b, name, "x", target, float64(ours)/float64(theirs))
}

// hold reports a figure, and fails the benchmark if it is above the target. The name has no spaces.
func hold(b *testing.B, name, unit string, target, figure float64) {
	b.Helper()
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(figure, name+"-"+unit)
	if figure > target {
		b.Errorf("%s: %.3f %s misses the target of at most %g", name, figure, unit, target)
	}
}

func timed(run func()) time.Duration {
	start := time.Now()
	run()
	return time.Since(start)
}

func median(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2]
}
