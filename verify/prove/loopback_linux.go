package prove

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// ensureLoopbackUp makes sure that the scratch upstream can be reached. In a bare network namespace
// loopback is down; it is then up until release is called.
func ensureLoopbackUp() (release func(), err error) {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	link, err := unix.NewIfreq("lo")
	if err == nil {
		err = unix.IoctlIfreq(socket, unix.SIOCGIFFLAGS, link)
	}
	if err != nil || link.Uint16()&unix.IFF_UP != 0 {
		_ = unix.Close(socket)
		return func() {}, err
	}
	down := link.Uint16()
	link.SetUint16(down | unix.IFF_UP)
	if err := unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, link); err != nil {
		_ = unix.Close(socket)
		return nil, fmt.Errorf("loopback is down (%w); run ip link set lo up", err)
	}
	return func() {
		link.SetUint16(down)
		_ = unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, link)
		_ = unix.Close(socket)
	}, nil
}
