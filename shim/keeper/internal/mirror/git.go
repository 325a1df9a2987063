package mirror

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/keeper/internal/excerpt"
	"github.com/imgtool/imgtool/shim/policy"
)

// FindGit returns the real git. In an image the git on PATH is the shim, and its policy names the
// real one.
func FindGit() (string, error) {
	path, err := exec.LookPath("git")
	if err != nil {
		return "", errors.New("the keeper needs git on PATH to check pushes; install git")
	}
	if resolved, _ := filepath.EvalSymlinks(path); resolved != gate.Shim {
		return path, nil
	}
	p, err := policy.Load()
	return p.Git.Real, err
}

// settings bound git's memory and keep it from starting anything that outlives a command.
var settings = [][2]string{
	{"core.hooksPath", os.DevNull},
	{"core.fsync", "none"},
	{"core.bigFileThreshold", "16m"},
	{"core.deltaBaseCacheLimit", "32m"},
	{"core.packedGitWindowSize", "8m"},
	{"core.packedGitLimit", "128m"},
	{"pack.windowMemory", "64m"},
	{"maintenance.auto", "false"},
	{"gc.auto", "0"},
}

// process is a git command with its captured standard error.
type process struct {
	*exec.Cmd
	stderr excerpt.Buffer
}

// git returns a command that sees nothing of the keeper's environment, where a credential may be,
// and none of the machine's configuration.
func (m *Mirror) git(ctx context.Context, args ...string) *process {
	p := &process{Cmd: exec.CommandContext(ctx, m.program, args...)}
	p.Dir, p.Stderr = m.dir, &p.stderr
	p.Env = []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + m.dir, "GIT_DIR=" + m.dir, "LC_ALL=C", "GIT_TERMINAL_PROMPT=0",
		"GIT_CONFIG_NOSYSTEM=1", "GIT_NO_REPLACE_OBJECTS=1", "GIT_ALLOC_LIMIT=1g",
		"GIT_CONFIG_COUNT=" + strconv.Itoa(len(settings)),
	}
	for i, setting := range settings {
		p.Env = append(p.Env,
			fmt.Sprintf("GIT_CONFIG_KEY_%d=%s", i, setting[0]),
			fmt.Sprintf("GIT_CONFIG_VALUE_%d=%s", i, setting[1]))
	}
	// A group of its own lets git's children end with it, and keeps a terminal's Ctrl-C away.
	p.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	p.Cancel = func() error { return syscall.Kill(-p.Process.Pid, syscall.SIGKILL) }
	p.WaitDelay = 10 * time.Second
	return p
}

// withStderr adds git's standard error to an error of this process.
func (p *process) withStderr(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("git %s: %.1000s (%w)", p.Args[1], p.stderr.String(), err)
}

func (p *process) run() error { return p.withStderr(p.Run()) }

// feed runs the process with what write writes as its input.
func (p *process) feed(write func(io.Writer) error) error {
	stdin, err := p.StdinPipe()
	if err != nil {
		return err
	}
	if err := p.Start(); err != nil {
		return err
	}
	writeErr := write(stdin)
	_ = stdin.Close()
	err = p.Wait()
	if writeErr == nil || errors.Is(writeErr, syscall.EPIPE) {
		return p.withStderr(err)
	}
	return writeErr
}

// output starts the process. Closing its output ends it.
func (p *process) output() (io.ReadCloser, error) {
	stdout, err := p.StdoutPipe()
	if err != nil {
		return nil, err
	}
	return &output{stdout, p}, p.Start()
}

type output struct {
	io.ReadCloser
	process *process
}

func (o *output) Close() error {
	_ = o.ReadCloser.Close()
	return o.process.withStderr(o.process.Wait())
}
