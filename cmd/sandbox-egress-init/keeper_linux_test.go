package main_test

import (
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/keeper"
	"github.com/imgtool/imgtool/shim/keeper/link"
	"github.com/imgtool/imgtool/shim/launch"
	"github.com/imgtool/imgtool/shim/policyfile"
)

const token = "the token of this test's keeper"

// listen returns a socket that the container takes for its keeper.
func (b *container) listen() net.Listener {
	socket := b.TempDir() + "/s"
	listener, err := keeper.Listen(b.Context(), socket)
	require.NoError(b, err)
	b.Cleanup(func() { listener.Close() })
	b.mount(socket, "/run/keeper.sock", "ro")
	b.env(link.EnvAddress+"=/run/keeper.sock", link.EnvToken+"="+token)
	return listener
}

// serve starts a real keeper, and returns a function that reads its audit log.
func (b *container) serve(listener net.Listener) func() string {
	file, err := policyfile.Load("")
	require.NoError(b, err)
	audit := b.TempDir() + "/audit.jsonl"
	k, err := keeper.New(keeper.Config{Policy: file, Token: token, Audit: audit, StateDir: b.TempDir()})
	require.NoError(b, err)
	b.Cleanup(func() { k.Close() })
	go func() { _ = k.Serve(listener) }()
	return func() string {
		log, _ := os.ReadFile(audit)
		return string(log)
	}
}

func TestKeeperHasNoFallback(t *testing.T) {
	for name, c := range map[string]struct {
		cause string
		mask  func(*container)
	}{
		"gone":        {"unreachable", func(b *container) { b.env(link.EnvAddress + "=/run/gone.sock") }},
		"token alone": {"unreachable", func(b *container) { b.env(link.EnvToken + "=" + token) }},
		"token":       {"refuses the token", func(b *container) { b.serve(b.listen()); b.env(link.EnvToken + "=wrong") }},
		"version":     {"incompatible", func(b *container) { go answer(b.listen(), fmt.Sprintf(`keeper%08x{"version":99}`, 14)) }},
		"no keeper":   {"not the keeper's protocol", func(b *container) { go answer(b.listen(), "HTTP/1.1 400 Bad Request\r\n\r\n") }},
	} {
		t.Run(name, func(t *testing.T) {
			b := newContainer(t)
			c.mask(b)
			b.refuses(launch.CheckKeeper, c.cause)
		})
	}
}

func answer(listener net.Listener, text string) {
	if conn, err := listener.Accept(); err == nil {
		defer conn.Close()
		_, _ = io.WriteString(conn, text)
		_, _ = io.Copy(io.Discard, conn)
	}
}

func TestKeeperOnTCP(t *testing.T) {
	b := newContainer(t)
	_, outside := b.connect()
	var listener net.Listener
	outside.do(func() (err error) {
		listener, err = net.Listen("tcp", "192.0.2.2:7000")
		return err
	})
	b.serve(listener)
	b.env(link.EnvAddress+"=192.0.2.2:7000", link.EnvToken+"="+token)
	b.useNftables("")
	b.refuses(launch.CheckKeeper, "unreachable")
	b.useNftables("192.0.2.2:7000")
	require.Regexp(t, `^http://127\.`, b.succeeds("printenv", "https_proxy"))
}

func TestDenialsReachTheKeeper(t *testing.T) {
	const deny = `git push origin HEAD:refs/heads/main 2>/dev/null; `
	b := newContainer(t)
	log := b.serve(b.listen())
	b.env(gate.EnvToolgap + "=/unwritable/toolgap.jsonl")
	b.succeeds("bash", "-c", `echo noise >>$SANDBOX_TOOLGAP_FILE; for i in $(seq 20); do `+deny+`done; true`)
	require.Equal(t, 20, strings.Count(log(), `"HEAD:refs/heads/main"`), "all are sent before the container ends")

	cmd, _ := b.start("bash", "-c", deny+"sleep 600")
	require.Eventually(t, func() bool { return strings.Count(log(), `"HEAD:refs/heads/main"`) == 21 }, 2*time.Minute, 20*time.Millisecond)
	require.NoError(t, cmd.Process.Signal(os.Interrupt))
	require.Equal(t, 130, exitCode(cmd))
}

func TestRefusedLaunchDoesNotContactTheKeeper(t *testing.T) {
	b := newContainer(t)
	log := b.serve(b.listen())
	b.remove(gate.Shim)
	b.refuses(launch.CheckShim, "missing")
	require.Empty(t, log())
}
