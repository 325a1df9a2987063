package main_test

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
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
	allowed, other := runServe(h, "allowed"), runServe(h, "other")
	h.write("policy.yaml", "egress: {allow: ['127.0.0.1:%d']}\n", allowed)
	stdout, stderr := h.bash(fmt.Sprintf(`curl -fsS http://127.0.0.1:%[1]d; curl -fsS --proxytunnel http://127.0.0.1:%[1]d
		exits 22 curl -fsS http://127.0.0.1:%[2]d; exits 7 curl -fsS --noproxy '*' http://127.0.0.1:%[1]d`, allowed, other), "--policy", "policy.yaml")
	require.Equal(h, "allowedallowed", stdout)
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

// runClients borrows this machine's npm and go. They reach a server on loopback by a name, since go
// never uses a proxy for a loopback address.
func runClients(h *runHost) {
	testenv.Need(h, "npm", "go", "unshare")
	goroot, _ := h.finish(exec.Command("go", "env", "GOROOT"), 0)
	npm := runServe(h, `{"name": "left", "dist-tags": {"latest": "1.2.3"}, "versions": {"1.2.3": {"name": "left", "version": "1.2.3"}}}`)
	modules := runServe(h, `{"Version": "v1.4.5"}`)
	h.write("hosts", "127.0.0.1 packages.test\n")
	h.write("policy.yaml", "egress: {allow: ['packages.test:%[1]d', '127.0.0.1:%[1]d', 'packages.test:%[2]d', '127.0.0.1:%[2]d']}\n", npm, modules)
	cmd := h.command("--policy", "policy.yaml", "--mount", "/usr:ro", "--mount", strings.TrimSpace(goroot)+":/go:ro", "--", "bash", "-ec", fmt.Sprintf(`
		npm view left version --no-update-notifier --registry http://packages.test:%d
		GOSUMDB=off GOPROXY=http://packages.test:%d /go/bin/go list -m -f '{{.Version}}' example.com/right@v1.4.5`, npm, modules))
	stdout, _ := h.finish(h.through(cmd, "unshare", "--mount", "sh", "-c", `mount --bind hosts /etc/hosts && exec "$@"`, "sh"), 0)
	require.Equal(h, "1.2.3\nv1.4.5\n", stdout)
}
