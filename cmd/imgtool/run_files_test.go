package main_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testimage"
	"github.com/imgtool/imgtool/shim/policy"
)

// runFileRules lists neither the home, /tmp nor the folder of the toolgap file.
func runFileRules(h *runHost) {
	h.checkout("app", "shared")
	h.sh("echo edited >shared/file; chown -R 1000 shared; git config -f " + h.home + "/gitconfig user.name Ada")
	host, url := h.repository("files: {writable: [/sandbox/workspaces/app]}")
	h.bash(`[ "$(git config user.name)" = Ada ]; echo >/dev/stderr; deny-gate rules | grep 'write only below ./sandbox/workspaces/app'
		git clone -q `+url+` other; git -C other push -q origin HEAD:refs/heads/wip/x
		exits 128 /usr/bin/git -C /shared reset --hard; exits 1 rm /shared/file; exits 1 touch /tmp/file
		exits 86 git push origin HEAD:refs/heads/main; rm -rf other`,
		"--clone", "app", "-v", "shared:/shared", "--policy", "policy.yaml", "--audit", "audit.jsonl")
	require.Equal(h, "edited\n", h.read("shared/file"))
	require.NotEmpty(h, host.Ref(h, "acme/app", "refs/heads/wip/x"))
	require.Contains(h, h.read("audit.jsonl"), `"kind":"denial"`)
	require.Empty(h, h.clones(), "the search for unpushed work ran")

	cmd := h.script("echo >/dev/tty; echo >/dev/stdout; echo >$(tty); echo written", "--policy", "policy.yaml")
	_, _, until := h.onTerminal(cmd, 24)
	until("written")
	require.NoError(h, cmd.Wait())
}

// runNamedFileRules takes the rules from the image.
func runNamedFileRules(h *runHost) {
	baked := policy.Default()
	baked.Files.Writable = []string{"/home/agent"}
	h.image = runSave(h.T, testimage.WithLayer(h, testimage.WithPolicy(h, baked), "d home/agent uid=1000 gid=1000 | f home/agent/note"))
	require.Regexp(h, "(?i)pass +mask-writable-link", h.says(0, "verify", h.image, "--engine", h.engine))
	h.checkout("app")
	h.write("policy.yaml", "version: 1")
	require.Contains(h, h.says(1, "verify", h.image, "--static", "--policy", "policy.yaml"), "files.writable has /home/agent")
	h.idle("a", "--clone", "app", "--policy", "policy.yaml")
	h.in("a", "[ -e ~/note ]; [ -e file ]; touch ~/made; exits 1 touch made; exits 1 touch /tmp/made")
	_, _, until := h.onTerminal(h.tool("exec", "-it", "a", "bash", "-c", "echo one >/dev/tty && echo two >$(tty) && echo written"), 24)
	until("written")

	h.write("policy.yaml", "files: {writable: [/tmp]}\ndbus: {allow: [{destination: a.b, interface: a.b, member: C}]}")
	h.eventually("the edit is recorded", func() bool { return h.says(0, "audit", "show", "--kind", "policy") != "" })
	require.Contains(h, h.says(0, "audit", "show", "--kind", "policy"), "changes to dbus, files wait for the next start")
	h.in("a", "exits 1 touch /tmp/made")
	h.write("policy.yaml", "files: {writable: [/tmp]}")
	h.says(0, "stop", "a")
	h.says(0, "start", "-a", "a", "--", "bash", "-c", "touch /tmp/made && ! touch ~/more")
	h.says(0, "rm", "a")
}

func TestProveFileRules(t *testing.T) {
	t.Parallel()
	b, baked := newProveBox(t), policy.Default()
	// These are all the folders that the image's user can write, so prove has to bring another.
	baked.Files.Writable = []string{"/sandbox/workspaces", "/tmp", "/home/agent"}
	r := b.prove(0, "box", testimage.WithPolicy(t, baked))
	table := b.exec(b.imgtool, "receipts", b.receipts, "--boxes", "box")
	assert.Regexp(t, `(?m)^writable +/sandbox/workspaces, /tmp, /home/agent$`, table.stdout)
	assert.Regexp(t, `(?m)^ *files +pass`, table.stdout)
	r.ProofsVersion = 3
	assert.Equal(t, []string{"its policy has files.writable, which version 3 can't prove"}, r.Faults())

	file := t.TempDir() + "/policy.yaml"
	require.NoError(t, os.WriteFile(file, []byte("files: {writable: [/sandbox/workspaces]}\n"+listedCall), 0o600))
	r = b.prove(0, "box", testimage.Gated(t), "--policy", file)
	assert.Contains(t, string(r.Encode()), "/usr/bin/git init --template= /tmp/deny-gate-proofs-")
	assert.Regexp(t, `(?m)^D-Bus calls +org.example.App org.example.Greeter.Hello$`,
		b.exec(b.imgtool, "receipts", b.receipts, "--boxes", "box").stdout)
}
