//go:build keepsignals

package gitshim

import (
	"runtime"
	"syscall"
	"unsafe"
)

// The Go runtime replaces the caller's signal settings before main starts, and only these two of
// its variables remember them. The linker checks neither that they exist nor their types, so the
// gate's build does (layers/gatesignals.go). Only if both match does it set this file's tag and
// -ldflags=-checklinkname=0. A test compares the result with real git.

//go:linkname callersHandlers runtime.fwdSig
var callersHandlers [65]uintptr

//go:linkname callersMask runtime.initSigmask
var callersMask [2]uint32

func init() { restoreSignals = restoreCallersSignals }

// restoreCallersSignals ignores and blocks what the caller did, for an exec from this goroutine.
func restoreCallersSignals() {
	const ignore, setMask, maskSize = 1, 2, 8
	// Neither call can fail for a signal that the kernel let the caller set.
	action := struct{ handler, flags, restorer, mask uintptr }{handler: ignore}
	for signal, handler := range callersHandlers {
		if handler == ignore {
			_, _, _ = syscall.RawSyscall6(syscall.SYS_RT_SIGACTION,
				uintptr(signal), uintptr(unsafe.Pointer(&action)), 0, maskSize, 0, 0)
		}
	}
	if callersMask == [2]uint32{} {
		return // no thread blocks anything, and LockOSThread would cost a new thread
	}
	runtime.LockOSThread() // the mask is the thread's
	_, _, _ = syscall.RawSyscall6(syscall.SYS_RT_SIGPROCMASK,
		setMask, uintptr(unsafe.Pointer(&callersMask)), 0, maskSize, 0, 0)
}
