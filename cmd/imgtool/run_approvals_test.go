package main_test

import (
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/upstream"
)

// runApprovals takes one named run through its owner's answers and edits of its policy.
func runApprovals(h *runHost) {
	host := upstream.Start(h)
	host.Intercept(func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		fmt.Fprintln(w, "key:", r.Header.Get("Authorization") == "Bearer "+upstream.Password)
	})
	command := func(args ...string) *exec.Cmd {
		cmd := h.command()
		cmd.Args = append(cmd.Args[:1], args...)
		return cmd
	}
	owner := func(code int, args ...string) string {
		stdout, stderr := h.finish(command(args...), code)
		return stdout + stderr
	}
	agent := func(code int, format string, args ...any) string {
		return owner(code, "exec", "a", "--", "bash", "-c", fmt.Sprintf(format, args...))
	}
	await := func(want string, args ...string) {
		h.Helper()
		require.EventuallyWithT(h, func(t *assert.CollectT) {
			out, _ := command(args...).CombinedOutput()
			assert.Contains(t, string(out), want)
		}, time.Minute, 200*time.Millisecond)
	}
	h.write("policy.yaml", "# mine\nversion: 1\n")
	defer owner(0, "daemon", "stop")
	h.finish(h.command("--name", "a", "-d", "--policy", "policy.yaml", "--audit", "audit.jsonl", "--", "sleep", "600"), 0)
	defer owner(0, "rm", "--force", "a")

	// A client that knows no proxy gets through as soon as its request is answered.
	plain := strings.Split(host.HTTP("x"), "/")[2]
	var answer strings.Builder
	asking := command("exec", "a", "--", "bash", "-c", "deny-gate ask "+plain+" --why 'for tests' && env -i curl -sS "+plain)
	asking.Stdout, asking.Stderr = &answer, &answer
	require.NoError(h, asking.Start())
	await("for tests", "requests")
	owner(0, "allow", "a", plain)
	require.NoError(h, asking.Wait(), &answer)
	require.Equal(h, plain+" is allowed\nkey: false\n", answer.String())
	owner(0, "deny", "a", plain)
	require.Contains(h, agent(1, "deny-gate ask --why again %s", plain), "the owner has denied")
	agent(7, "curl -s %s", plain) // the port is the container's own again
	require.Contains(h, agent(2, "deny-gate ask %s", plain), "--why")

	require.Contains(h, agent(1, "nslookup a.example.com"), "NXDOMAIN")
	await("a.example.com:443", "requests")
	owner(0, "allow", "a", "a.example.com:443", "--save")
	require.Regexp(h, "(?s)127.86.0.1.*`a.example.com:443`", agent(0, "nslookup a.example.com; deny-gate rules"))
	require.Regexp(h, "(?s)^# mine.*a.example.com:443", h.read("policy.yaml"))

	api := host.HTTPS("v1")
	h.write("policy.yaml", "services: [{url: %q, credential: {env: GIT_TOKEN}, placeholder: MODEL_KEY, ca_file: %q}]", api, host.CAFile)
	await("held-by-the-deny-gate-keeper", "exec", "a", "--", "env")
	require.Equal(h, "key: true\nkey: true\n", agent(0, "curl -sS %s; env -i curl -sS --cacert /etc/ssl/certs/*.0 %[1]s", api))
	require.Contains(h, agent(2, "echo %s", upstream.Password), "holds the credential")

	h.write("policy.yaml", "")
	await("the policy is empty", "audit", "show", "audit.jsonl")
	require.Equal(h, "key: true\n", agent(0, "curl -sS %s", api))
	require.Equal(h, 1, strings.Count(h.read("audit.jsonl"), `"kind":"policy","outcome":"failed"`))
}
