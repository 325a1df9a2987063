package main_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/ci/testimage"
	"github.com/imgtool/imgtool/ci/upstream"
	"github.com/imgtool/imgtool/images/store"
	"github.com/imgtool/imgtool/layers"
	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/policy"
)

// runHost is a user's machine: a folder to work in, and a temporary folder that must end up empty.
type runHost struct {
	*testing.T
	imgtool, image, cache, engine string
	// home holds the user's settings and imgtool's state.
	dir, tmp, home string
}

// TestRun shares one image, and so its verification, among all cases.
func TestRun(t *testing.T) {
	testenv.Engine(t, "runc")
	shared := runHost{imgtool: testenv.Imgtool(t), image: runSave(t, runImage(t)), cache: t.TempDir()}
	each := func(t *testing.T, engine string, cases map[string]func(*runHost)) {
		for name, test := range cases {
			t.Run(name, func(t *testing.T) {
				// Most cases mostly wait. exec counts containers, so it must run alone.
				if name != "exec" {
					t.Parallel()
				}
				h := shared
				h.T, h.engine, h.dir, h.tmp, h.home = t, engine, t.TempDir(), t.TempDir(), t.TempDir()
				func() {
					defer h.endRuns()
					test(&h)
				}()
				left, err := os.ReadDir(h.tmp)
				require.NoError(t, err)
				require.Empty(t, left, "left behind")
			})
		}
	}
	for _, engine := range []string{"runc", "podman", "docker"} {
		t.Run(engine, func(t *testing.T) {
			testenv.Engine(t, engine)
			each(t, engine, map[string]func(*runHost){
				"limits": runLimits, "file rules": runFileRules,
				"git": runGit, "script": runScript, "workspace": runWorkspace, "terminal": runTerminal,
				"signal": runSignal, "exec": runExec, "root's workspace": runRootsWorkspace, "services": runServices,
				"clone": runClone, "linked worktree": runLinkedWorktree, "parents": runParents, "publish": runPublish,
				"named": runNamedRun, "named workspace": runNamedWorkspace, "named terminal": runNamedTerminal, "reboot": runReboot,
			})
		})
	}
	each(t, "runc", map[string]func(*runHost){
		"timeouts": runTimeouts, "limit values": runLimitValues,
		"egress": runEgress, "clients": runClients, "lanes": runLanes, "refusals": runRefusals,
		"unverified": runUnverified, "closed pipe": runClosedPipe, "stubborn": runStubborn,
		"again": runAgain, "the image's grants": runImageGrants, "unknown gate": runUnknownGate,
		"clone's contents": runCloneContents, "kept clone": runKeptClone, "clone and forge": runCloneAndForge,
		"clone's refusals": runCloneRefusals, "unusual clones": runUnusualClones, "worktrees": runWorktrees,
		"two runs": runTwoRuns, "dead socket": runDeadSocket, "identity": runIdentity, "entrypoint": runEntrypoint,
		"nohup": runNohup, "screen": runScreen, "rules": runRules, "approvals": runApprovals,
		"named streams": runNamedStreams, "exec's checks": runExecChecks, "named refusals": runNamedRefusals,
		"named without root": runNamedWithoutRoot, "daemon killed": runDaemonKilled, "no fallback": runNoFallback,
		"limit on runs": runLimitOnRuns, "broken chain": runBrokenChain, "requests": runRequests,
		"nested repositories": runNestedRepositories, "signed by": runSignedBy, "named file rules": runNamedFileRules, "dbus": runDBus,
		"full disk": runFullDisk, "stalled terminal": runStalledTerminal, "folder gone": runFolderGone, "first save": runSaveKeepsTheImagesHosts,
	})
}

// runImage adds git-lfs and git's scripts for submodules to the test image, whose HOME it leaves to
// the engine, as most images do.
func runImage(t *testing.T) v1.Image {
	testenv.Need(t, "git-lfs")
	var files testimage.Files
	files.Program(t, "/usr/bin/git-lfs", "/usr/bin/git-lfs")
	for _, script := range []string{"git-submodule", "git-sh-setup", "git-sh-i18n"} {
		files.Program(t, "/usr/lib/git-core/"+script, "/usr/lib/git-core/"+script)
	}
	files.File("/etc/gitconfig", 0o644, []byte("[filter \"lfs\"]\nprocess = git-lfs filter-process\nrequired = true\n"))
	layer, err := layers.FromEntries(files.Entries)
	require.NoError(t, err)
	img, err := layers.Append(testimage.Plain(t), layer, "git's helpers")
	require.NoError(t, err)
	img, err = mutate.Config(img, v1.Config{Env: []string{"PATH=/usr/local/bin:/usr/bin:/bin"}, Cmd: []string{"bash"}})
	require.NoError(t, err)
	gateLayer, err := layers.Gate(t.Context(), runtime.GOARCH)
	require.NoError(t, err)
	img, err = layers.Inject(img, gateLayer, policy.Default())
	require.NoError(t, err)
	return img
}

func runSave(t *testing.T, img v1.Image) string {
	layout := filepath.Join(t.TempDir(), "image")
	require.NoError(t, store.Save(t.Context(), "oci:"+layout, []v1.Image{img}, store.Options{}))
	return layout
}

func (h *runHost) write(name, format string, args ...any) {
	name = filepath.Join(h.dir, name)
	require.NoError(h, os.MkdirAll(filepath.Dir(name), 0o755))
	require.NoError(h, os.WriteFile(name, fmt.Appendf(nil, format, args...), 0o644))
}

func (h *runHost) read(name string) string {
	body, err := os.ReadFile(filepath.Join(h.dir, name))
	require.NoError(h, err)
	return string(body)
}

func (h *runHost) command(args ...string) *exec.Cmd {
	cmd := exec.Command(h.imgtool, append([]string{"run", h.image, "--engine", h.engine}, args...)...)
	// The keeper would honour this machine's proxy.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.Contains(strings.ToLower(entry), "_proxy=") })
	cmd.Dir = h.dir
	cmd.Env = append(cmd.Env, "XDG_CACHE_HOME="+h.cache, "TMPDIR="+h.tmp, "GIT_TOKEN="+upstream.Password, "CHOSEN=a b\nc")
	cmd.Env = append(cmd.Env, "XDG_STATE_HOME="+h.home, "XDG_CONFIG_HOME="+h.home, "GIT_CONFIG_GLOBAL="+h.home+"/gitconfig")
	return cmd
}

// through returns a command that has another program start cmd.
func (h *runHost) through(cmd *exec.Cmd, program string, args ...string) *exec.Cmd {
	outer := exec.Command(program, append(args, cmd.Args...)...)
	outer.Dir, outer.Env = cmd.Dir, cmd.Env
	return outer
}

func (h *runHost) finish(cmd *exec.Cmd, code int) (stdout, stderr string) {
	h.Helper()
	var out, errs bytes.Buffer
	cmd.Stdout, cmd.Stderr = &out, &errs
	_ = cmd.Run()
	require.Equal(h, code, cmd.ProcessState.ExitCode(), "%s%s", &out, &errs)
	return out.String(), errs.String()
}

// bash requires that a script succeeds in the container. In it, "exits CODE CMD" requires exactly
// that code of CMD, so that a missing program can't pass for a refusal.
func (h *runHost) bash(script string, flags ...string) (stdout, stderr string) {
	h.Helper()
	return h.finish(h.script(script, flags...), 0)
}

func (h *runHost) script(script string, flags ...string) *exec.Cmd {
	const start = `trap 'echo "failed: $BASH_COMMAND" >&2' ERR
		exits() { local code=0; "${@:2}" || code=$?; [ $code = $1 ] || { echo "${*:2} exited $code, not $1" >&2; exit 99; }; }
		export GIT_{AUTHOR,COMMITTER}_{NAME,EMAIL}=agent@example.com; `
	return h.command(append(flags, "--", "bash", "-ec", start+script)...)
}

// repository writes a policy for a new upstream.
func (h *runHost) repository(more string) (host *upstream.Host, url string) {
	host = upstream.Start(h)
	host.Create(h, "acme/app")
	url = host.HTTPS("acme/app")
	h.write("policy.yaml", "repositories: [{url: %q, ca_file: %q, credential: {env: GIT_TOKEN}}]\n%s", url, host.CAFile, more)
	return host, url
}

func runGit(h *runHost) {
	host, url := h.repository("")
	main := host.Ref(h, "acme/app", "refs/heads/main")
	stdout, stderr := h.bash(`git clone -q `+url+`; cd app; git commit -q --allow-empty -m work
		git push -q origin HEAD:refs/heads/wip/first; git rev-parse HEAD
		exits 1 /usr/bin/git push origin HEAD:main
		cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline .git/config >&2 || true
		exits 86 git push origin HEAD:refs/heads/main`, "--policy", "policy.yaml", "--audit", "audit.jsonl")
	require.Equal(h, host.Ref(h, "acme/app", "refs/heads/wip/first")+"\n", stdout)
	require.Equal(h, main, host.Ref(h, "acme/app", "refs/heads/main"))
	require.Contains(h, stderr, "remote rejected")
	require.Contains(h, stderr, "SANDBOX_KEEPER=")

	log := h.read("audit.jsonl")
	require.NotContains(h, stderr+log, upstream.Password)
	require.Equal(h, 1, strings.Count(log, `"launch"`+`,`), log)
	require.Contains(h, log, "refs/heads/wip/first")
	require.Regexp(h, `"HEAD:refs/heads/main".*\n.*"kind":"end","exit_code":0,.*\n$`, log, "the denial at the very end is there")
	h.finish(exec.Command(h.imgtool, "audit", "verify", filepath.Join(h.dir, "audit.jsonl")), 0)
}

func runUnknownGate(h *runHost) {
	own, err := layers.Gate(h.Context(), runtime.GOARCH)
	require.NoError(h, err)
	files := h.TempDir()
	require.NoError(h, layers.ExtractGate(own, files))
	// The same files in a layer with one more folder are a working gate with another digest.
	var entries testimage.Files
	entries.Dir("/opt/other", 0o755, 0)
	for _, file := range gate.Files() {
		body, err := os.ReadFile(files + file.Path)
		require.NoError(h, err)
		entries.File(file.Path, int64(file.Mode), body)
	}
	other, err := layers.FromEntries(entries.Entries)
	require.NoError(h, err)
	img, err := layers.Inject(testimage.Plain(h), other, policy.Default())
	require.NoError(h, err)
	h.image = runSave(h.T, img)
	for range 2 {
		_, stderr := h.bash("true")
		require.Equal(h, 1, strings.Count(stderr, "is unknown to this imgtool"), stderr)
	}
}

func runLanes(h *runHost) {
	host, url := h.repository("git: {lanes: [refs/heads/agent/*]}\nlaunch: {user: '1234:1234'}")
	h.bash(`[ $UID = 1234 ]; cd; git clone -q `+url+`; cd app; git push origin HEAD:refs/heads/agent/x
		exits 86 git push origin HEAD:refs/heads/wip/x 2>/tmp/shim; grep deny-gate.md /tmp/shim; exits 1 grep remote: /tmp/shim
		exits 1 /usr/bin/git push origin HEAD:refs/heads/wip/x
		exits 1 cp /dev/null /etc/deny-gate/policy.json`, "--policy", "policy.yaml")
	require.NotEmpty(h, host.Ref(h, "acme/app", "refs/heads/agent/x"))
	require.Empty(h, host.Ref(h, "acme/app", "refs/heads/wip/x"))
}

func runScript(h *runHost) {
	cmd := h.command("-e", "CHOSEN", "--env", "GIVEN=1,2=3", "--", "bash", "-c", `cat; echo "|$CHOSEN|$GIVEN|${GIT_TOKEN-}|$PWD"; echo oops >&2; exit 42`)
	cmd.Stdin = strings.NewReader("input")
	stdout, stderr := h.finish(cmd, 42)
	require.Equal(h, "input|a b\nc|1,2=3||/sandbox/workspaces\n", stdout)
	require.Regexp(h, `(^|\n)oops\n$`, stderr)
}

func runAgain(h *runHost) {
	h.bash("touch earlier")
	stdout, stderr := h.bash("ls")
	require.Empty(h, stdout, "the workspace is thrown away")
	require.Empty(h, stderr, "a verified image is not verified again")
	h.finish(h.command("--", "no-such-command"), 127)
}

func runWorkspace(h *runHost) {
	h.write("my app/file", "old")
	h.write("notes.txt", "notes")
	app := filepath.Join(h.dir, "my app")
	upstream.Git(h, app, "init", "-q")
	upstream.Git(h, app, "add", "file")
	h.write("my app/.git/hooks/post-merge", "mine")
	h.finish(exec.Command("chown", "-R", "4321:4321", app), 0)
	require.NoError(h, os.Chmod(app, 0o700))

	_, stderr := h.bash(`[ "$PWD" = "/sandbox/workspaces/my app" ]
		git commit -qm first; echo changed >file; git reset -q --hard; cp in/notes.txt made
		git config --global core.abbrev 9; touch "$SANDBOX_TOOLGAP_FILE"
		home=$(grep -m1 "^$(whoami):" /etc/passwd | cut -d: -f6); [ "$home" = "$HOME" ]; [ "$HOME" != "$PWD" ]
		exits 1 touch .git/hooks/pre-commit; exits 1 mv .git/hooks .git/aside; exits 1 mv .git aside; exits 1 cp file in/notes.txt`,
		"--workspace", "my app", "--mount", "my app/.git/hooks:ro", "--mount", "notes.txt:./in/notes.txt:ro")
	require.Contains(h, stderr, "git hooks")
	require.Equal(h, "old", h.read("my app/file"))
	require.Equal(h, "notes", h.read("my app/made"))
	listing, _ := h.finish(exec.Command("find", app, "-mindepth", "1", "-maxdepth", "1", "-printf", "%f %U\n"), 0)
	require.ElementsMatch(h, []string{".git 4321", "file 4321", "made 4321"}, strings.Split(strings.TrimSpace(listing), "\n"))
}

func runRefusals(h *runHost) {
	h.write("app/policy.yaml", "version: 1\n")
	h.write("typo.yaml", "egres: {}\n")
	h.write("lost.yaml", "repositories: [{url: 'http://127.0.0.1/a.git', credential: {file: lost.txt}}]\n")
	h.write("broken.jsonl", "not a record\n")
	h.write("sockets/file", "")
	socket := runListen(h, "unix", filepath.Join(h.dir, "sockets", "s"))
	for _, c := range []struct {
		code  int
		says  string
		flags []string
	}{
		{2, "in the agent's reach", []string{"--policy", "app/policy.yaml", "--workspace", "app"}},
		{2, "typo.yaml:1", []string{"--policy", "typo.yaml"}},
		{2, "lost.txt", []string{"--policy", "lost.yaml"}},
		{2, "broken.jsonl", []string{"--audit", "broken.jsonl"}},
		{2, "audit.jsonl", []string{"--audit", "app/policy.yaml/audit.jsonl"}},
		{2, "put -- before", []string{"stray"}},
		{2, "--audit is empty", []string{"--audit", ""}},
		{12, "[control-sockets]", []string{"--mount", socket.Addr().String() + ":/innocent"}},
		{12, "[git-on-path]", []string{"-e", "PATH=/usr/bin"}},
	} {
		stdout, stderr := h.finish(h.command(append(c.flags, "--", "echo", "ran")...), c.code)
		require.Empty(h, stdout)
		require.Contains(h, stderr, c.says)
	}
	h.write("allow.yaml", "launch: {allow_sockets: [/innocent]}\n")
	h.bash("test -S /innocent", "--policy", "allow.yaml", "--mount", socket.Addr().String()+":/innocent")
}

func runUnverified(h *runHost) {
	config, err := testimage.Gated(h).ConfigFile()
	require.NoError(h, err)
	config.Config.Entrypoint = nil
	replaced, err := mutate.Config(testimage.Gated(h), config.Config)
	require.NoError(h, err)
	h.image = runSave(h.T, replaced)
	for range 2 {
		stdout, stderr := h.finish(h.command("--", "echo", "ran"), 1)
		require.Empty(h, stdout)
		require.Contains(h, stderr, "entrypoint")
	}
}
