//go:build !linux

package engine

import "errors"

func mountView(_, _ string, _, _ uint32) (*view, error) { return nil, errors.New("that takes Linux") }
