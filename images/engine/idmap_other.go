//go:build !linux

package engine

import "errors"

func mountMapped(*journal, string, []string, uint32, uint32) (*mappedMount, error) {
	return nil, errors.New("that takes Linux")
}
