package gitshim_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/internal/toolgap"
)

// The tests run in a chroot, in mount and network namespaces of their own. It has this machine's
// files but for /etc, /opt and /sandbox, and the shim alone in a read-only /opt/deny-gate. They
// write only to those three.
const (
	isolatedVariable = "GITSHIM_TEST_DIR" // the folder that holds the built shim
	inside           = "/sandbox/workspaces/app"
	outside          = "/sandbox/elsewhere/app"
	hub              = "/sandbox/hub"
	toolgapFile      = "/opt/toolgap.jsonl"
	realPath         = "/usr/bin:/bin"
	gatedPath        = gate.Bin + ":" + realPath
)

func TestMain(m *testing.M) {
	var err error
	if dir := os.Getenv(isolatedVariable); dir != "" {
		err = enterChroot(dir)
	} else if os.Geteuid() == 0 {
		err = rerunInNamespaces()
		if exit, ran := errors.AsType[*exec.ExitError](err); ran {
			os.Exit(exit.ExitCode())
		} else if err == nil {
			return
		}
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "making the chroot:", err)
		os.Exit(1)
	}
	m.Run()
}

func rerunInNamespaces() error {
	dir, err := os.MkdirTemp("", "gitshim")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	build := exec.Command("go", "build", "-o", dir+gate.Shim, "../../cmd/deny-gate-git")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("building the shim: %s", out)
	}
	cmd := exec.Command(os.Args[0], os.Args[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), isolatedVariable+"="+dir), os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWNET}
	return cmd.Run()
}

func enterChroot(dir string) error {
	const script = `set -e; root=$1/root; mkdir -p "$root"; mount -t tmpfs tmpfs "$root"
		mkdir -p "$root/opt/deny-gate"; cp -R testdata "$root/opt"; cd "$root"; mkdir sandbox etc
		for entry in /*; do
			if [ -L "$entry" ]; then cp -P "$entry" .
			elif [ -d "$entry" ] && [ ! -e ".$entry" ]; then mkdir ".$entry"; mount --rbind "$entry" ".$entry"; fi
		done
		cp -a /etc/passwd /etc/group /etc/alternatives etc
		mount --bind -o ro "$1/opt/deny-gate" opt/deny-gate`
	if out, err := exec.Command("sh", "-c", script, "sh", dir).CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	return errors.Join(syscall.Chroot(dir+"/root"), os.Chdir("/opt"))
}

// result is what a command did.
type result struct {
	Code           int
	Stdout, Stderr string
}

func command(path, dir, script string) *exec.Cmd {
	cmd := exec.Command("bash", "-c", script)
	cmd.Dir = dir
	cmd.Env = []string{
		"PATH=" + path, "HOME=/sandbox/home", "INSIDE=" + inside, "OUTSIDE=" + outside, "HUB=" + hub,
		gate.EnvToolgap + "=" + toolgapFile, "GIT_EDITOR=true", "GIT_CONFIG_NOSYSTEM=1",
		"GIT_AUTHOR_DATE=2024-01-01T00:00:00Z", "GIT_COMMITTER_DATE=2024-01-01T00:00:00Z",
	}
	return cmd
}

func run(t *testing.T, path, dir, script string) result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := command(path, dir, script)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	require.NotNil(t, cmd.ProcessState, "%v", err)
	return result{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

var helpers = sync.OnceValues(func() ([]byte, error) { return os.ReadFile("testdata/fixture.sh") })

// prepare makes the fixture afresh, and runs set-up in dir with the real git.
func prepare(t *testing.T, dir, setup string) {
	t.Helper()
	testenv.NeedRoot(t)
	testenv.Need(t, "git", "bash")
	functions, err := helpers()
	require.NoError(t, err)
	got := run(t, realPath, "/", string(functions)+`set -e
		if [ ! -d /opt/fixture ]; then
			mkdir -p /sandbox/{workspaces,elsewhere,hub,home}; fixture; cp -a /sandbox /opt/fixture
		fi
		cd /; rm -rf /sandbox /etc/deny-gate `+toolgapFile+`; cp -a /opt/fixture /sandbox; cd `+dir+"\n"+cmp.Or(setup, ":"))
	require.Zero(t, got.Code, "set-up: %s", got.Stderr)
}

func setPolicy(t *testing.T, text string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(gate.PolicyFile), 0o755))
	require.NoError(t, os.WriteFile(gate.PolicyFile, []byte(text), 0o644))
}

var varying = regexp.MustCompile(`/index$|/objects/info/|/subtree-cache/`)

// files returns what /sandbox holds, but for what differs between two equal runs.
func files(t *testing.T) map[string]string {
	t.Helper()
	all := map[string]string{}
	require.NoError(t, filepath.WalkDir("/sandbox", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() || varying.MatchString(path) {
			return err
		}
		if strings.Contains(path, "/objects/") {
			all[path] = "object"
			return nil
		}
		body, err := os.ReadFile(path)
		all[path] = string(body)
		return err
	}))
	return all
}

func records(t *testing.T) []toolgap.Record {
	t.Helper()
	data, err := os.ReadFile(toolgapFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	require.NoError(t, err)
	var all []toolgap.Record
	for line := range bytes.Lines(data) {
		var record toolgap.Record
		require.NoError(t, json.Unmarshal(line, &record))
		all = append(all, record)
	}
	return all
}
