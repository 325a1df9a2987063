//go:build !keepsignals || !linux

package gitshim

// restoreSignals needs the gate's build flags; see signals_linux.go.
func restoreSignals() {}
