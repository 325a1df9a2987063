//go:build !linux

package netns

import (
	"errors"
	"os"
)

// DeadEnd needs Linux.
func DeadEnd() (*os.File, error) { return nil, errors.ErrUnsupported }
