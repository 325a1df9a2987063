// Package testbrowser drives a headless Chromium over its DevTools pipe. It is test support and no
// part of imgtool's API.
package testbrowser

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
)

// timeout is for a machine that is very busy.
const timeout = time.Minute

// Params are the parameters of a DevTools method.
type Params map[string]any

// Browser is a Chromium for one goroutine. Chromium calls home whatever its flags say, so it runs in a
// network namespace that has only loopback.
type Browser struct {
	pid      int
	commands *os.File
	pipe     *os.File
	replies  *bufio.Reader
	lastID   int
	events   []message
}

type message struct {
	ID                    int
	Method, SessionID     string
	Params, Result, Error json.RawMessage
}

// Start returns a browser that lasts until the test ends.
func Start(t testing.TB) *Browser {
	t.Helper()
	testenv.NeedRoot(t)
	testenv.Need(t, "chromium", "unshare", "nsenter", "ip")
	theirCommands, commands, err := os.Pipe()
	require.NoError(t, err)
	replies, theirReplies, err := os.Pipe()
	require.NoError(t, err)
	// TempDir's paths are too long for Chromium's sockets.
	home, err := os.MkdirTemp("", "chromium")
	require.NoError(t, err)
	// The PID namespace ends every helper with the browser. As root, it starts only with --no-sandbox.
	cmd := exec.Command("unshare", "--net", "--pid", "--mount-proc", "--kill-child", "sh", "-c", `ip link set lo up && exec "$@"`, "sh",
		"chromium", "--headless", "--no-sandbox", "--remote-debugging-pipe", "--user-data-dir="+home, "--disable-gpu", "--no-first-run",
		"--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-proxy-server",
		"--blink-settings=primaryHoverType=2,primaryPointerType=4")
	var output bytes.Buffer
	cmd.Env = append(os.Environ(), "HOME="+home, "TMPDIR="+home, "XDG_CONFIG_HOME=", "XDG_CACHE_HOME=")
	cmd.ExtraFiles, cmd.Stderr = []*os.File{theirCommands, theirReplies}, &output
	require.NoError(t, cmd.Start())
	theirCommands.Close()
	theirReplies.Close()
	b := &Browser{pid: cmd.Process.Pid, commands: commands, pipe: replies, replies: bufio.NewReader(replies)}
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		commands.Close()
		replies.Close()
		_ = os.RemoveAll(home)
		if t.Failed() && b.lastID == 1 {
			t.Log(output.String())
		}
	})
	b.call(t, "", "Browser.getVersion", nil, nil)
	return b
}

// Command returns a command that runs in the browser's network namespace.
func (b *Browser) Command(program string, args ...string) *exec.Cmd {
	return exec.Command("nsenter", append([]string{fmt.Sprintf("--net=/proc/%d/ns/net", b.pid), program}, args...)...)
}

func (b *Browser) call(t testing.TB, session, method string, params Params, result any) {
	t.Helper()
	b.lastID++
	command, err := json.Marshal(struct {
		ID      int    `json:"id"`
		Session string `json:"sessionId,omitempty"`
		Method  string `json:"method"`
		Params  Params `json:"params,omitempty"`
	}{b.lastID, session, method, params})
	require.NoError(t, err)
	_, err = b.commands.Write(append(command, 0))
	require.NoError(t, err)
	require.NoError(t, b.pipe.SetReadDeadline(time.Now().Add(timeout)))
	for {
		text, err := b.replies.ReadBytes(0)
		require.NoError(t, err, method)
		var reply message
		require.NoError(t, json.Unmarshal(text[:len(text)-1], &reply))
		if reply.ID != b.lastID {
			b.events = append(b.events, reply)
			continue
		}
		require.Empty(t, string(reply.Error), method)
		if result != nil {
			require.NoError(t, json.Unmarshal(reply.Result, result))
		}
		return
	}
}
