package main

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/upstream"
	"github.com/imgtool/imgtool/shim/keeper/link"
)

const asKeeper = "RUN_AS_KEEPER"

func TestMain(m *testing.M) {
	if os.Getenv(asKeeper) != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

func command(t *testing.T, dir string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), os.Args[0], args...)
	cmd.Dir, cmd.Env = dir, append(upstream.Env(), asKeeper+"=1")
	return cmd
}

func TestServesAgainAfterAKillAndCleansUp(t *testing.T) {
	host, dir, state := upstream.Start(t), t.TempDir(), t.TempDir()
	host.Create(t, "app")
	keeper := link.Keeper{Address: filepath.Join(dir, "s"), Token: "a-token-of-some-length"}
	require.NoError(t, os.WriteFile(filepath.Join(dir, "token"), []byte("\ufeff"+keeper.Token+"\r\n"), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "policy.yaml"),
		[]byte("repositories: [{url: '"+host.HTTP("app")+"', credential: {file: '"+host.PasswordFile+"'}}]"), 0o600))
	start := func() *exec.Cmd {
		cmd := command(t, dir, "--policy", "policy.yaml", "--listen", keeper.Address, "--token-file", "token", "--audit", "log", "--state", state)
		out, err := cmd.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		line, _ := bufio.NewReader(out).ReadString('\n')
		require.Equal(t, "listening on "+keeper.Address+"\n", line)
		return cmd
	}
	killed := start()
	require.NoError(t, killed.Process.Kill())
	require.Error(t, killed.Wait())

	cmd := start()
	session, err := keeper.Hello(t.Context())
	require.NoError(t, err)
	relay, err := session.Relay(t.Context())
	require.NoError(t, err)
	defer relay.Close()
	push := upstream.Command(t, host.Dir("app"), "push", host.HTTP("app"), "main:refs/cdx/a")
	push.Env = relay.Environ(push.Env)
	out, err := push.CombinedOutput()
	require.NoError(t, err, "%s", out)

	require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
	require.NoError(t, cmd.Wait())
	require.NoFileExists(t, keeper.Address)
	left, err := os.ReadDir(state)
	require.NoError(t, err)
	require.Empty(t, left)
}

func TestNeedsAPolicyAndAToken(t *testing.T) {
	for want, args := range map[string][]string{
		"give --policy": {"--listen", "s"},
		"give a token":  {"--listen", "s", "--policy", "p"},
	} {
		cmd := command(t, t.TempDir(), args...)
		out, _ := cmd.CombinedOutput()
		require.Equal(t, 2, cmd.ProcessState.ExitCode())
		require.Contains(t, string(out), want)
	}
}
