package main_test

import (
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/launch"
	"github.com/imgtool/imgtool/shim/policy"
)

// namespace is a network namespace of the test's own, with no route out.
type namespace struct {
	*testing.T
	path string
	work chan func()
}

func newNamespace(t *testing.T) *namespace {
	testenv.Need(t, "ip", "nft")
	n := &namespace{T: t, work: make(chan func())}
	made := make(chan error)
	go func() {
		// The thread stays locked, so that it ends with this goroutine.
		runtime.LockOSThread()
		n.path = fmt.Sprintf("/proc/%d/task/%d/ns/net", os.Getpid(), unix.Gettid())
		made <- unix.Unshare(unix.CLONE_NEWNET)
		for f := range n.work {
			f()
		}
	}()
	t.Cleanup(func() { close(n.work) })
	require.NoError(t, <-made)
	n.sh("ip link set lo up")
	return n
}

func (n *namespace) do(f func() error) {
	n.Helper()
	done := make(chan error)
	n.work <- func() { done <- f() }
	require.NoError(n, <-done)
}

func (n *namespace) sh(script string) string {
	n.Helper()
	var out []byte
	n.do(func() (err error) {
		if out, err = exec.Command("sh", "-ec", script).CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, out)
		}
		return nil
	})
	return string(out)
}

// echo serves NETWORK/ADDRESS.
func (n *namespace) echo(target string) {
	network, address, _ := strings.Cut(target, "/")
	n.do(func() error {
		if network == "udp" {
			conn, err := net.ListenPacket(network, address)
			if err == nil {
				n.Cleanup(func() { conn.Close() })
				go echoPackets(conn)
			}
			return err
		}
		listener, err := net.Listen(network, address)
		if err == nil {
			n.Cleanup(func() { listener.Close() })
			go echoStreams(listener)
		}
		return err
	})
}

func echoPackets(conn net.PacketConn) {
	packet := make([]byte, 1)
	for _, from, err := conn.ReadFrom(packet); err == nil; _, from, err = conn.ReadFrom(packet) {
		_, _ = conn.WriteTo(packet, from)
	}
}

func echoStreams(listener net.Listener) {
	for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
		_, _ = io.CopyN(conn, conn, 1)
		conn.Close()
	}
}

func (b *container) join() *namespace {
	inside := newNamespace(b.T)
	b.spec.Linux.Namespaces[0].Path = inside.path
	return inside
}

// connect puts the container on a link whose other end has the addresses .2, .3 and .130, and ::2
// and ::3.
func (b *container) connect() (inside, outside *namespace) {
	inside, outside = b.join(), newNamespace(b.T)
	inside.sh(`ip link add eth0 type veth peer name eth0 netns ` + outside.path + `
		ip addr add 192.0.2.1/24 dev eth0; ip addr add 2001:db8::1/64 dev eth0 nodad; ip link set eth0 up`)
	outside.sh(`for a in 2 3 130; do ip addr add 192.0.2.$a/24 dev eth0; done
		for a in 2 3; do ip addr add 2001:db8::$a/64 dev eth0 nodad; done; ip link set eth0 up`)
	return inside, outside
}

func (b *container) useNftables(allow string) {
	b.asRoot(rootCapabilities...)
	b.env(gate.EnvEgress+"=nftables", gate.EnvEgressAllow+"="+allow)
}

func TestNetworkIsRefusedUnlessClosed(t *testing.T) {
	b := newContainer(t)
	require.Equal(t, "none [] true <nil>\n", b.succeeds(probe, "egress"))
	inside, _ := b.connect()
	b.refuses(launch.CheckEgress, "eth0")

	b.asRoot(rootCapabilities...)
	b.env(gate.EnvEgressAllow + "=192.0.2.2:443")
	b.refuses(launch.CheckEgress, "eth0")
	require.Empty(t, inside.sh("nft list ruleset"), "nftables is never chosen by itself")

	inside.sh("ip link set eth0 down")
	b.refuses(launch.CheckEgress, "eth0")
	b.env(gate.EnvEgress + "=external")
	require.Equal(t, "external [eth0] false <nil>\n", b.succeeds(probe, "egress"))
}

func TestUnusedFallbackTunnelsAreNoNetwork(t *testing.T) {
	b := newContainer(t)
	inside := b.join()
	// Loading the real tunnel modules would change every namespace on this machine.
	inside.sh("ip link show sit0 || ip link add sit0 type bridge; ip link show tunl0 || ip link add tunl0 type bridge")
	b.succeeds("true")
	inside.sh("ip link set tunl0 up")
	b.refuses(launch.CheckEgress, "(tunl0)")
}

func TestNftablesWithRealPackets(t *testing.T) {
	b := newContainer(t)
	inside, outside := b.connect()
	var targets []string
	var open, firewalled string
	for _, c := range []struct {
		server         *namespace
		target, result string
	}{
		{outside, "tcp/192.0.2.2:443", "answers"},
		{outside, "tcp/192.0.2.130:5432", "answers"},
		{outside, "tcp/[2001:db8::2]:8443", "answers"},
		{inside, "tcp/127.0.0.1:80", "answers"},
		{inside, "udp/[::1]:80", "answers"},
		{inside, "tcp/192.0.2.1:80", "answers"},
		{outside, "tcp/192.0.2.2:80", "rejected"},
		{outside, "tcp/192.0.2.3:443", "rejected"},
		{outside, "tcp/192.0.2.3:5432", "rejected"},
		{outside, "udp/192.0.2.2:443", "rejected"},
		{outside, "udp/192.0.2.2:53", "rejected"},
		{outside, "tcp/192.0.2.2:53", "rejected"},
		{outside, "tcp/[2001:db8::2]:443", "rejected"},
		{outside, "tcp/[2001:db8::3]:8443", "rejected"},
		{outside, "udp/[2001:db8::2]:53", "rejected"},
		{inside, "udp/127.0.0.11:53", "rejected"},
		{inside, "tcp/127.0.0.11:53", "rejected"},
	} {
		c.server.echo(c.target)
		targets = append(targets, c.target)
		open, firewalled = open+c.target+" answers\n", firewalled+c.target+" "+c.result+"\n"
	}
	dial := append([]string{probe, "dial"}, targets...)
	b.env(gate.EnvEgress + "=external")
	require.Equal(t, open, b.succeeds(dial...), "without the rules, every server answers")

	inside.sh("ip neigh flush all; nft add table ip other")
	b.policy(func(p *policy.Policy) { p.Egress.Allow = []string{"192.0.2.128/25:5432", "api.example.com:80"} })
	b.useNftables("192.0.2.2:80")
	require.Equal(t, "nftables [eth0] true <nil>\n", b.succeeds(probe, "egress"))
	b.useNftables("192.0.2.2:443, [2001:db8::2]:8443,")
	require.Equal(t, firewalled, b.succeeds(dial...), "a second launch replaces the first one's rules")

	rules := inside.sh("nft list ruleset")
	require.Contains(t, rules, "table ip other")
	_, stderr, code := b.run("nft", "delete", "table", "inet", "deny-gate")
	require.NotZero(t, code)
	require.Contains(t, stderr, "not permitted")
	require.Equal(t, rules, inside.sh("nft list ruleset"))
}

func TestRulesThatAreGoneAreNoticed(t *testing.T) {
	b := newContainer(t)
	b.connect()
	b.env(gate.EnvEgress + "=external")
	require.Contains(t, b.succeeds("env", gate.EnvEgress+"=nftables", probe, "egress"), "false the nftables rules are not in force")
}

func TestManyAllowedAddresses(t *testing.T) {
	b := newContainer(t)
	_, outside := b.connect()
	outside.echo("tcp/192.0.2.2:2000")
	var allow string
	for port := range 2000 {
		allow += fmt.Sprintf("192.0.2.2:%d,", port+1)
	}
	b.useNftables(allow)
	require.Equal(t, "tcp/192.0.2.2:2000 answers\n", b.succeeds(probe, "dial", "tcp/192.0.2.2:2000"))
}

func TestNftablesRefusals(t *testing.T) {
	b := newContainer(t)
	b.env(gate.EnvEgress + "=nftables")
	b.refuses(launch.CheckEgress, "may not install")
	b.asRoot("CAP_SETUID", "CAP_SETGID")
	b.refuses(launch.CheckEgress, "may not install")
	for allow, cause := range map[string]string{"192.0.2.2": "port", "192.0.2.300:1": "is not", "api.example.com:443": "is a name"} {
		b.useNftables(allow)
		b.refuses(launch.CheckEgress, cause)
	}
}
