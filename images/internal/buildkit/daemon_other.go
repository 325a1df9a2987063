//go:build !linux

package buildkit

import (
	"errors"
	"syscall"
)

func daemonAttributes() (*syscall.SysProcAttr, error) {
	return nil, errors.New("buildkitd runs only on Linux; name a remote one with --buildkit or BUILDKIT_HOST")
}
