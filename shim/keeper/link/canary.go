package link

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/imgtool/imgtool/shim/keeper/internal/wire"
)

// One lost packet must not look like a policy, so the canary gets several connections.
const (
	canaryRounds = 5
	canaryPause  = 20 * time.Millisecond
)

// CanaryAnswers reports whether the keeper's second port, the canary, takes a connection. Only this
// container's egress policy closes it. Each attempt has a whole exchange with the keeper before and after
// it, so a keeper that is down or out of reach gives an error, never false.
func (k *Keeper) CanaryAnswers(ctx context.Context) (bool, error) {
	_, address := wire.Endpoint(k.Address)
	host, _, _ := net.SplitHostPort(address)
	// A name could lead the two ports to different hosts.
	ip, err := netip.ParseAddr(host)
	if err != nil {
		return false, fmt.Errorf("%s must be an IP address and a port, and is %q", EnvAddress, k.Address)
	}
	var attempts []int
	for {
		reply, err := k.exchange(ctx, wire.Canary, nil)
		switch {
		case err != nil:
			return false, err
		case slices.ContainsFunc(attempts, isAnswered):
			return true, nil
		case len(attempts) == canaryRounds:
			return false, nil
		}
		socket, err := startConnecting(ip.Unmap(), int(reply.Port))
		if err != nil {
			return false, fmt.Errorf("trying the keeper's canary port: %w", err)
		}
		defer syscall.Close(socket)
		attempts = append(attempts, socket)
		time.Sleep(canaryPause)
	}
}

// startConnecting has sent the first packet when it returns. A dial with a timeout would not do: on a busy
// machine that can expire before anything was sent, or after the answer has come.
func startConnecting(ip netip.Addr, port int) (int, error) {
	family, address := syscall.AF_INET6, syscall.Sockaddr(&syscall.SockaddrInet6{Addr: ip.As16(), Port: port})
	if ip.Is4() {
		family, address = syscall.AF_INET, &syscall.SockaddrInet4{Addr: ip.As4(), Port: port}
	}
	socket, err := syscall.Socket(family, syscall.SOCK_STREAM, 0)
	if err != nil {
		return 0, err
	}
	syscall.CloseOnExec(socket)
	if err = syscall.SetNonblock(socket, true); err == nil {
		err = syscall.Connect(socket, address)
	}
	if err == nil || errors.Is(err, syscall.EINPROGRESS) || errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.EPERM) {
		return socket, nil
	}
	return 0, errors.Join(err, syscall.Close(socket))
}

// isAnswered also counts a connection that was made and then reset.
func isAnswered(socket int) bool {
	_, err := syscall.Getpeername(socket)
	failure, _ := syscall.GetsockoptInt(socket, syscall.SOL_SOCKET, syscall.SO_ERROR)
	return err == nil || failure == int(syscall.ECONNRESET) || failure == int(syscall.EPIPE)
}
