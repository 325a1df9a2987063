// Package duplex carries bytes both ways between two connections.
package duplex

import (
	"errors"
	"io"
	"net"
	"os"
	"time"
)

// Join copies in both directions until both have ended, one has failed, or no byte has moved for
// the idle time. The end of one direction is passed on as a half-close. It closes both connections.
func Join(a, b net.Conn, idle time.Duration) {
	abort := func() {
		_ = a.Close()
		_ = b.Close()
	}
	defer abort()
	watchdog := time.AfterFunc(idle, abort)
	defer watchdog.Stop()

	pump := func(dst, src net.Conn) {
		half, canHalfClose := dst.(interface{ CloseWrite() error })
		for {
			// The deadline only makes io.Copy return now and then. Wrapping the connections to
			// count bytes would cost the kernel's splice.
			_ = src.SetReadDeadline(time.Now().Add(idle / 4))
			n, err := io.Copy(dst, src)
			if n > 0 {
				watchdog.Reset(idle)
			}
			if errors.Is(err, os.ErrDeadlineExceeded) {
				continue
			}
			if err != nil || !canHalfClose || half.CloseWrite() != nil {
				abort()
			}
			return
		}
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		pump(a, b)
	}()
	pump(b, a)
	<-done
}
