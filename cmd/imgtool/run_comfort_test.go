package main_test

import (
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/creack/pty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/ci/testimage"
	"github.com/imgtool/imgtool/shim/gate"
)

func runIdentity(h *runHost) {
	h.checkout("work/app")
	h.write("work.inc", "[user]\nemail = dev@work.example.com\n")
	require.NoError(h, os.WriteFile(h.home+"/gitconfig", []byte(`[user]
		name = "Zoë \"Z\" O'Neil\\ ; #1"
		email = dev@example.com
		signingkey = ABC
		[alias]
		st = status
		[includeIf "gitdir:`+h.dir+`/work/"]
		path = `+h.dir+"/work.inc\n"), 0o600))
	const script = `git commit -q --allow-empty -m work; git log -1 --format='%an|%ce'; git reset -q HEAD~1; git config --global --list
		git config user.name Other; git var GIT_AUTHOR_IDENT | cut -d' ' -f1`
	for _, flag := range []string{"--clone", "--workspace"} {
		stdout, _ := h.finish(h.command(flag, "work/app", "--", "bash", "-ec", script), 0)
		require.Equal(h, "Zoë \"Z\" O'Neil\\ ; #1|dev@work.example.com\n"+
			"user.name=Zoë \"Z\" O'Neil\\ ; #1\nuser.email=dev@work.example.com\nOther\n", stdout)
	}
	h.write("home/.config/git/config", "mine")
	h.sh("chown -R 1000 home")
	h.bash("true", "-v", "home:/home/agent")
	require.Equal(h, "mine", h.read("home/.config/git/config"))
}

func runEntrypoint(h *runHost) {
	config, err := testimage.Gated(h).ConfigFile()
	require.NoError(h, err)
	config.Config.Entrypoint, config.Config.Cmd = []string{gate.Entrypoint, "git"}, []string{"--version"}
	img, err := mutate.Config(testimage.Gated(h), config.Config)
	require.NoError(h, err)
	h.image = runSave(h.T, img)
	for want, args := range map[string][]string{
		"git version": nil,
		"a b\n":       {"--entrypoint", "echo", "--", "a", "b"},
		"c\n":         {"--entrypoint", "", "--", "echo", "c"},
		"/sandbox":    {"--entrypoint", "pwd"},
	} {
		stdout, _ := h.finish(h.command(args...), 0)
		require.True(h, strings.HasPrefix(stdout, want), stdout)
	}
	h.finish(h.command("--entrypoint", "/usr/bin/true", "-e", "PATH=/usr/bin"), 12)
}

func runNohup(h *runHost) {
	h.sh("mkdir app")
	cmd := h.through(h.command("--workspace", "app", "--", "bash", "-c", waitFor("go")), "nohup")
	stdout, err := cmd.StdoutPipe()
	require.NoError(h, err)
	require.NoError(h, cmd.Start())
	h.watch(cmd, stdout)("ready\n")
	require.NoError(h, cmd.Process.Signal(syscall.SIGHUP))
	time.Sleep(time.Second) // a signal that is passed on arrives well within that
	h.write("app/go", "")
	h.ends(cmd, 0)
}

func runScreen(h *runHost) {
	cmd := h.command("--", "bash", "-c", `echo "$TERM $COLORTERM"; for i in 1 2; do curl -so /dev/null http://closed.example.com; done; echo drawn`)
	cmd.Env = append(cmd.Env, "TERM=xterm-kitty", "COLORTERM=truecolor")
	terminal, err := pty.Start(cmd)
	require.NoError(h, err)
	defer terminal.Close()
	screen, _ := io.ReadAll(terminal) // it ends in an error once the terminal is closed
	h.ends(cmd, 0)
	require.Regexp(h, `xterm-256color truecolor\r+\ndrawn\r+\ndeny-gate-keeper: [^\n]*closed.example.com[^\n]*\n$`, string(screen))
}

func runPublish(h *runHost) {
	cmd := h.command("-p", "0:8080", "-p", "127.0.0.1:0:9/tcp", "--", "bash", "-c",
		`echo served >index.html; httpd -p 127.0.0.1:8080; echo ready >&2; sleep 600`)
	stderr, err := cmd.StderrPipe()
	require.NoError(h, err)
	require.NoError(h, cmd.Start())
	addresses := regexp.MustCompile(`127\.0\.0\.1:\d+`).FindAllString(h.watch(cmd, stderr)("ready\n"), -1)
	require.Len(h, addresses, 2)
	// A connection that stays open, and a port with no server, hold up no other.
	idle, err := net.Dial("tcp", addresses[0])
	require.NoError(h, err)
	defer idle.Close()
	client := http.Client{Transport: &http.Transport{}, Timeout: time.Minute}
	for range 3 {
		_, err = client.Get("http://" + addresses[1]) //nolint:bodyclose // there is no response
		require.Error(h, err)
		response, err := client.Get("http://" + addresses[0])
		require.NoError(h, err)
		body, _ := io.ReadAll(response.Body)
		require.NoError(h, response.Body.Close())
		require.Equal(h, "served\n", string(body))
	}
	_, refusal := h.finish(h.command("-p", addresses[0]+":80", "--", "true"), 2)
	require.Contains(h, refusal, "address already in use")
	require.NoError(h, cmd.Process.Signal(syscall.SIGTERM))
	h.ends(cmd, 143)
}

func runRules(h *runHost) {
	_, url := h.repository("git: {lanes: [refs/cdx/*, refs/heads/agent/*]}\negress: {allow: [www.example.com:443]}")
	stdout, stderr := h.bash(`deny-gate rules; exits 86 git push origin HEAD:main; cat /opt/deny-gate/deny-gate.md`, "--policy", "policy.yaml")
	require.Contains(h, stderr, "push to refs/heads/agent/*, refs/cdx/*; see deny-gate rules and /opt/deny-gate/deny-gate.md")
	page, err := os.ReadFile(testenv.Checkout() + "/docs/deny-gate.md")
	require.NoError(h, err)
	for _, text := range []string{"git switch -c agent/TOPIC", url, "www.example.com:443", string(page)} {
		require.Contains(h, stdout, text)
	}
	stdout, _ = h.bash(`http_proxy=http://127.0.0.86:1 deny-gate rules`)
	require.Contains(h, stdout, "git switch -c wip/TOPIC", "with no keeper, the shim's rules are shown")
}
