package main_test

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/ci/testimage"
	"github.com/imgtool/imgtool/layers"
	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/shim/receipt"
)

func TestProveUnderARunsPolicyAndSign(t *testing.T) {
	t.Parallel()
	b, dir := newProveBox(t), t.TempDir()
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		t.Errorf("a host of the policy got %s %s", r.Method, r.URL)
	}))
	defer server.Close()
	file, used := filepath.Join(dir, "policy.yaml"), filepath.Join(dir, "credential-was-read")
	text := fmt.Sprintf(`
git: {lanes: ["refs/heads/wip/{run}/*"], protected_paths: [ci], workspaces: [/work]}
launch: {user: "1234:1234"}
egress: {allow: [%q]}
repositories: [{url: %[2]s/acme/app.git, forge: gitea, credential: {command: [touch, %[3]s]}}]
services: [{url: %[2]s/v1/, methods: [GET], credential: {env: UNSET_MODEL_KEY}}]
`, server.Listener.Addr(), server.URL, used)
	require.NoError(t, os.WriteFile(file, []byte(text), 0o600))

	baked := policy.Default()
	baked.Git.Protected, baked.Launch.AllowSockets = []string{"refs/heads/stable"}, []string{"/run/docker.sock"}
	require.Zero(t, b.exec(b.imgtool, "keygen", filepath.Join(dir, "box")).code)
	r := b.prove(0, "box", testimage.WithPolicy(t, baked), "--policy", file, "--key", filepath.Join(dir, "box.key"))

	// As in a run, the image's protected refs stay, and its socket is not granted.
	want := baked
	want.Git.Lanes, want.Git.ProtectedPaths, want.Git.Workspaces = []string{"refs/heads/wip/RUN/*"}, []string{"ci"}, []string{"/work"}
	want.Launch, want.Egress.Allow = policy.Launch{User: "1234:1234"}, []string{server.Listener.Addr().String()}
	assert.JSONEq(t, string(want.Encode()), r.Policy)
	assert.Equal(t, &receipt.RunPolicy{
		FileDigest:   fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(text))),
		Repositories: []receipt.Repository{{URL: server.URL + "/acme/app.git", Forge: "gitea", API: server.URL + "/api/v1"}},
		Services:     []receipt.Service{{URL: server.URL + "/v1/", Methods: []string{"GET"}}},
	}, r.RunPolicy)
	written := string(r.Encode())
	for _, part := range []string{`"lane:refs/heads/wip/RUN/*"`, `"direct:push-path:ci"`, "this process: uid 1234"} {
		assert.Contains(t, written, part)
	}
	assert.NoFileExists(t, used)
	assert.NotRegexp(t, "UNSET_MODEL_KEY|credential-was-read", written)
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	require.NoError(t, err)
	assert.NotContains(t, written, strings.TrimSpace(string(boot)))

	table := b.exec(b.imgtool, "receipts", b.receipts, "--boxes", "box", "--keys", dir)
	assert.Zero(t, table.code, "%+v", table)
	assert.Regexp(t, "(?m)^egress allowed +"+want.Egress.Allow[0]+"$", table.stdout)

	t.Run("cosign accepts the signature", func(t *testing.T) {
		name := filepath.Join(b.receipts, "box.json")
		result := captureProgram(t, "unshare", "--net", "env", "HOME="+t.TempDir(), testenv.Conda(t, "cosign"),
			"verify-blob-attestation", "--key", filepath.Join(dir, "box.pub"), "--insecure-ignore-tlog",
			"--type", "urn:deny-gate:receipt:v1", "--bundle", name+".sigstore", name)
		assert.Zero(t, result.code, "%+v", result)
	})

	// An image that answers with the receipt of another policy has not proved this one.
	replay := b.with([]layers.Entry{
		executableEntry("receipt", written),
		executableEntry("replay", "#!/bin/sh\n"+`[ "$2" = --version ] && exec "$@"; cat /receipt`),
	}, "/replay")
	assert.Contains(t, b.prove(1, "replay", replay, "--policy", file).LaunchError, "another policy than the run's")
	assert.Nil(t, b.prove(1, "replay", replay).RunPolicy, "only the host says that a policy is a run's")
}
