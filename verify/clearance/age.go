package clearance

import (
	"fmt"
	"strings"
	"time"
)

const day = 24 * time.Hour

// ParseAge reads a length of time in Go's notation (90m, 12h), and also in days (7d).
func ParseAge(text string) (time.Duration, error) {
	duration, unit := text, time.Duration(1)
	if days, found := strings.CutSuffix(text, "d"); found && strings.Trim(days, "0123456789.") == "" {
		duration, unit = days+"h", 24
	}
	age, err := time.ParseDuration(duration)
	if err != nil || age*unit/unit != age {
		return 0, fmt.Errorf("%q is not an age; write a number and a unit, such as 90m, 12h or 7d", text)
	}
	return age * unit, nil
}

func formatAge(d time.Duration) string {
	switch {
	case d%day == 0:
		return fmt.Sprintf("%dd", d/day)
	case d%time.Hour == 0:
		return fmt.Sprintf("%dh", d/time.Hour)
	}
	return d.String()
}
