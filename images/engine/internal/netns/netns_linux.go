package netns

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// DeadEnd returns a new namespace with a live interface. It lasts while the file is open or a
// process is in it.
func DeadEnd() (*os.File, error) {
	const current = "/proc/thread-self/ns/net"
	runtime.LockOSThread()
	home, err := os.Open(current)
	if err == nil {
		defer home.Close()
		err = unix.Unshare(unix.CLONE_NEWNET)
	}
	if err != nil {
		runtime.UnlockOSThread()
		return nil, fmt.Errorf("making a network namespace: %w", err)
	}
	var made *os.File
	if err = SetUp(true); err == nil {
		made, err = os.Open(current)
	}
	if err := unix.Setns(int(home.Fd()), unix.CLONE_NEWNET); err != nil {
		// The thread stays locked, so that no other goroutine runs in the wrong namespace.
		return nil, fmt.Errorf("leaving a network namespace: %w", err)
	}
	runtime.UnlockOSThread()
	return made, err
}

// SetUp brings up loopback in the calling thread's new network namespace, and with deadEnd adds a
// veth pair. Both ends stay in the namespace, so no packet can leave.
func SetUp(deadEnd bool) error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("setting up the container's network: %w", err)
	}
	defer unix.Close(socket)
	// As in Docker, any user may listen on any port. Without that, only the proxy leads out.
	_ = os.WriteFile("/proc/sys/net/ipv4/ip_unprivileged_port_start", []byte("0"), 0)
	if err := bringUp(socket, "lo", nil); err != nil || !deadEnd {
		return err
	}
	if err := addVethPair(); err != nil {
		return fmt.Errorf("making a veth pair: %w; load the kernel's veth module", err)
	}
	return errors.Join(bringUp(socket, "veth0", []byte{192, 0, 2, 1}), bringUp(socket, "veth1", nil))
}

func bringUp(socket int, name string, address []byte) error {
	request, err := unix.NewIfreq(name)
	if err == nil && address != nil {
		err = errors.Join(request.SetInet4Addr(address), unix.IoctlIfreq(socket, unix.SIOCSIFADDR, request))
	}
	if err == nil {
		request.SetUint16(unix.IFF_UP)
		err = unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
	}
	if err != nil {
		return fmt.Errorf("bringing %s up: %w", name, err)
	}
	return nil
}

// addVethPair creates a veth pair, which the kernel names veth0 and veth1.
func addVethPair() error {
	conn, err := netlink.Dial(unix.NETLINK_ROUTE, nil)
	if err != nil {
		return err
	}
	defer conn.Close()
	encoder := netlink.NewAttributeEncoder()
	encoder.Nested(unix.IFLA_LINKINFO, func(info *netlink.AttributeEncoder) error {
		info.String(unix.IFLA_INFO_KIND, "veth")
		return nil
	})
	attributes, err := encoder.Encode()
	if err != nil {
		return err
	}
	_, err = conn.Execute(netlink.Message{
		Header: netlink.Header{Type: unix.RTM_NEWLINK, Flags: netlink.Request | netlink.Acknowledge | netlink.Create | netlink.Excl},
		Data:   append(make([]byte, unix.SizeofIfInfomsg), attributes...),
	})
	return err
}
