//go:build !linux

package prove

func ensureLoopbackUp() (release func(), err error) { return func() {}, nil }
