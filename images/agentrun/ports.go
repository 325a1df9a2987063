package agentrun

import (
	"context"
	"fmt"
	"net"
	"regexp"
	"strconv"
)

// port is a port of the container that is published on this machine's loopback.
type port struct{ host, container uint16 }

var portForm = regexp.MustCompile(`^(?:(?:127\.0\.0\.1:|localhost:)?(\d+):)?(\d+)(?:/tcp)?$`)

func parsePorts(specs []string) (ports []port, err error) {
	for _, spec := range specs {
		var host, container uint64
		parts := portForm.FindStringSubmatch(spec)
		if parts != nil {
			container, err = strconv.ParseUint(parts[2], 10, 16)
		}
		if host = container; container != 0 && err == nil && parts[1] != "" {
			host, err = strconv.ParseUint(parts[1], 10, 16)
		}
		if container == 0 || err != nil {
			return nil, fmt.Errorf("--publish %q: write [HOST_PORT:]PORT; a port is TCP, and is published on 127.0.0.1 alone", spec)
		}
		ports = append(ports, port{uint16(host), uint16(container)})
	}
	return ports, nil
}

// listen opens the published ports. The keeper takes the listeners over once it starts.
func (s *session) listen(ctx context.Context) error {
	for _, p := range s.ports {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp4", fmt.Sprint("127.0.0.1:", p.host))
		if err != nil {
			return fmt.Errorf("--publish: %w; choose another port of this machine, as in -p HOST_PORT:%d", err, p.container)
		}
		s.undo.add(func() { _ = listener.Close() })
		s.listeners = append(s.listeners, listener)
		s.say("the container's port %d is at %s", p.container, listener.Addr())
	}
	return nil
}
