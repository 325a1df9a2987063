package main_test

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testimage"
	"github.com/imgtool/imgtool/shim/policy"
)

func runListen(h *runHost, network, address string) net.Listener {
	listener, err := net.Listen(network, address)
	require.NoError(h, err)
	h.Cleanup(func() { listener.Close() })
	return listener
}

// runServe answers every request with the body, and returns its port on loopback.
func runServe(h *runHost, body string) int {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, body) }))
	h.Cleanup(server.Close)
	return server.Listener.Addr().(*net.TCPAddr).Port
}

func runEgress(h *runHost) {
	allowed, other := runServe(h, "allowed "), runServe(h, "other")
	h.write("policy.yaml", "egress: {allow: ['127.0.0.1:%d']}\n", allowed)
	stdout, stderr := h.bash(fmt.Sprintf(`for flags in "" "--noproxy none" "--noproxy none --proxytunnel"; do
			curl -fsS $flags http://127.0.0.1:%[1]d
		done
		exits 22 curl -fsS --noproxy none http://127.0.0.1:%[2]d; exits 7 curl -fsS http://127.0.0.1:%[2]d
		echo -n "own " >index.html; httpd -p 8000
		for host in localhost 127.0.0.1 127.0.0.2 0.0.0.0 $HOSTNAME; do curl -fsS http://$host:8000; done`,
		allowed, other), "--policy", "policy.yaml")
	require.Equal(h, strings.Repeat("allowed ", 3)+strings.Repeat("own ", 5), stdout)
	require.Contains(h, stderr, "egress.allow")
}

func runImageGrants(h *runHost) {
	address := fmt.Sprint("127.0.0.1:", runServe(h, "the host"))
	h.write("sockets/file", "")
	socket := runListen(h, "unix", filepath.Join(h.dir, "sockets", "s")).Addr().String()
	baked := policy.Default()
	baked.Git.Lanes, baked.Egress.Allow, baked.Launch.AllowSockets = []string{"refs/heads/*"}, []string{address}, []string{"/s"}
	h.image = runSave(h.T, testimage.WithPolicy(h, baked))

	_, stderr := h.bash("exits 22 curl -fsS --noproxy '' http://" + address)
	require.Regexp(h, `warning: .* loosens this run: git.lanes refs/heads/\*;`, stderr)
	require.Regexp(h, `warning: ignoring .*: launch.allow_sockets /s, egress.allow `+address, stderr)
	_, stderr = h.finish(h.command("--mount", socket+":/s", "--", "true"), 12)
	require.Contains(h, stderr, "[control-sockets]")

	h.write("policy.yaml", "git:\n  lanes:\n    # - refs/heads/*\nlaunch: {allow_sockets: [/s]}\negress: {allow: [%q]}\n", address)
	stdout, stderr := h.bash("curl -fsS http://"+address+"; git init -q .; exits 86 git push . HEAD:refs/heads/wip/x",
		"--policy", "policy.yaml", "--mount", socket+":/s")
	require.Equal(h, "the host", stdout)
	require.NotContains(h, stderr, "warning")
}
