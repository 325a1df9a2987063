package history

import (
	"fmt"
	"regexp"
	"strconv"
	"time"
)

var unixTime = regexp.MustCompile(`^(\d{1,11})(?:\.(\d{1,9}))?$`)

// ParseTime reads a time as Docker's --since does: a duration before now, a date with or without a
// time and a zone, or seconds since 1970. With no zone it is in that of now.
func ParseTime(text string, now time.Time) (time.Time, error) {
	if parts := unixTime.FindStringSubmatch(text); parts != nil {
		seconds, _ := strconv.ParseInt(parts[1], 10, 64)
		nanoseconds, _ := strconv.ParseInt((parts[2] + "000000000")[:9], 10, 64)
		return time.Unix(seconds, nanoseconds), nil
	}
	if ago, err := time.ParseDuration(text); err == nil {
		return now.Add(-ago), nil
	}
	for _, clock := range []string{"T15:04:05", "T15:04", "T15", ""} {
		for _, zone := range []string{"Z07:00", ""} {
			if at, err := time.ParseInLocation(time.DateOnly+clock+zone, text, now.Location()); err == nil {
				return at, nil
			}
		}
	}
	return time.Time{}, fmt.Errorf("%q is not a time; give one like 90m, 2026-01-02, 2026-01-02T15:04:05Z or 1767366245", text)
}
