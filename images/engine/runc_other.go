//go:build !linux

package engine

import (
	"context"
	"errors"
)

func openRunc(context.Context) (Engine, error) {
	return nil, errors.New("it runs only on Linux")
}
