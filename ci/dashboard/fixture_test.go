//go:build linux

// Package dashboard tests the page in Chromium, against the real daemon and real runs on runc.
package dashboard

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testbrowser"
	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/ci/testimage"
	"github.com/imgtool/imgtool/images/store"
	"github.com/imgtool/imgtool/shim/audit"
)

// fixture runs the daemon and its runs in the browser's network namespace, which has no route out.
type fixture struct {
	browser       *testbrowser.Browser
	program, home string
}

func newFixture(t *testing.T) *fixture {
	testenv.Need(t, "runc")
	f := &fixture{browser: testbrowser.Start(t), program: testenv.Imgtool(t), home: t.TempDir()}
	require.NoError(t, store.Save(t.Context(), f.path("image"), []v1.Image{testimage.Gated(t)}, store.Options{}))
	t.Cleanup(func() { f.imgtool(t, "daemon", "stop") })
	return f
}

func (f *fixture) path(name string) string { return filepath.Join(f.home, name) }

func (f *fixture) logPath() string { return f.path("state/imgtool/audit/audit.jsonl") }

func (f *fixture) command(args ...string) *exec.Cmd {
	cmd := f.browser.Command(f.program, args...)
	cmd.Dir = f.home
	cmd.Env = append(os.Environ(), "XDG_CACHE_HOME="+f.path("cache"), "XDG_STATE_HOME="+f.path("state"),
		"XDG_CONFIG_HOME="+f.path("config"), "https_proxy=", "HTTPS_PROXY=", "http_proxy=", "HTTP_PROXY=", "all_proxy=", "ALL_PROXY=")
	return cmd
}

func (f *fixture) imgtool(t *testing.T, args ...string) string {
	t.Helper()
	out, err := f.command(args...).CombinedOutput()
	require.NoError(t, err, "%v: %s", args, out)
	return strings.TrimSpace(string(out))
}

// start starts a run that idles until the test ends.
func (f *fixture) start(t *testing.T, name string, flags ...string) {
	t.Helper()
	args := append([]string{"run", f.path("image"), "--engine", "runc", "--name", name, "-d"}, flags...)
	f.imgtool(t, append(args, "--", "sleep", "600")...)
	t.Cleanup(func() { _ = f.command("rm", "--force", name).Run() })
}

// refuse has a run try to reach hosts that its policy doesn't list.
func (f *fixture) refuse(t *testing.T, name string, hosts ...string) {
	t.Helper()
	f.imgtool(t, append([]string{"exec", name, "--", "sh", "-c", `for host; do curl -s "https://$host"; done; true`, "sh"}, hosts...)...)
}

// ask starts deny-gate ask, which ends with the answer or with the run.
func (f *fixture) ask(t *testing.T, name, target, why string) *exec.Cmd {
	t.Helper()
	cmd := f.command("exec", name, "--", "deny-gate", "ask", target, "--why", why)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	return cmd
}

// record writes records to the log, as the keeper of the run "a" would.
func (f *fixture) record(t *testing.T, records ...audit.Record) {
	t.Helper()
	log, err := audit.Open(f.logPath())
	require.NoError(t, err)
	for _, record := range records {
		record.Run = "a"
		require.NoError(t, log.Append(record))
	}
}

// open returns a paired tab. It fails the test if the page throws, breaks its content security policy,
// or loads anything from elsewhere.
func (f *fixture) open(t *testing.T) *testbrowser.Tab {
	t.Helper()
	link := f.imgtool(t, "dashboard")
	tab := f.browser.Open(t, link)
	t.Cleanup(func() {
		assert.Empty(t, tab.Events("Runtime.exceptionThrown"))
		for _, entry := range tab.Events("Log.entryAdded") {
			assert.NotContains(t, entry, `"source":"security"`)
		}
		origin, _, _ := strings.Cut(link, "#")
		for _, event := range tab.Events("Network.requestWillBeSent") {
			var sent struct{ Request struct{ URL string } }
			require.NoError(t, json.Unmarshal([]byte(event), &sent))
			assert.True(t, strings.HasPrefix(sent.Request.URL, origin), sent.Request.URL)
		}
	})
	tab.WaitText("#connection", "Live")
	return tab
}
