//go:build !linux

package limits

import "math"

// Watch finds nothing here: the container runs on another machine.
func Watch(Set, string) (stop func() (r Reached, found bool), err error) {
	return func() (Reached, bool) { return Reached{}, false }, nil
}

func ownProcessLimit() int64 { return math.MaxInt64 }
