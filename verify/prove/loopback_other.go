//go:build !linux

package prove

func useLoopback() (release func(), err error) { return func() {}, nil }
