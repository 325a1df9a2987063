package busproxy

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
)

// maxClients keeps a container from using up the connections of the user's bus.
const maxClients = 64

// claim starts the line in which a client names its user.
const claim = "\x00AUTH EXTERNAL "

func listen(socket string) (*net.UnixListener, error) {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(socket, 0o666); err != nil { //nolint:gosec // it lies in a private folder
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

func relayAll(listener *net.UnixListener, proxySocket string) {
	for slots := make(chan struct{}, maxClients); ; {
		client, err := listener.AcceptUnix()
		if err != nil {
			return
		}
		select {
		case slots <- struct{}{}:
			go func() {
				relay(client, proxySocket)
				<-slots
			}()
		default:
			_ = client.Close()
		}
	}
}

// relay copies bytes between a client and the proxy, and no file descriptors. It changes only the user
// in the client's first line: the bus sees the proxy's user, and turns away a client that claims
// another, as libdbus does in a container.
func relay(client *net.UnixConn, proxySocket string) {
	defer client.Close()
	proxy, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: proxySocket})
	if err != nil {
		return
	}
	defer proxy.Close()
	go func() {
		_, _ = io.Copy(client, proxy)
		_ = client.CloseWrite()
	}()
	from := bufio.NewReader(client)
	first, err := from.ReadSlice('\n')
	if err != nil {
		return
	}
	if bytes.HasPrefix(first, []byte(claim)) {
		first = fmt.Appendf(nil, "%s%x\r\n", claim, strconv.Itoa(os.Geteuid()))
	}
	_, _ = io.Copy(proxy, io.MultiReader(bytes.NewReader(first), from))
}
