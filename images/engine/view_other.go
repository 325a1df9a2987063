//go:build !linux

package engine

import "errors"

func mountView(*journal, string, string, uint32, uint32) (*view, error) {
	return nil, errors.New("that takes Linux")
}
