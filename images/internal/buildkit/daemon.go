package buildkit

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/gofrs/flock"
)

// daemon is a private buildkitd. One build uses it at a time, since two daemons can't share its
// state folder.
type daemon struct {
	lock   *flock.Flock
	runDir string
	cmd    *exec.Cmd
	ended  chan struct{}
}

func (d *daemon) socket() string { return filepath.Join(d.runDir, "buildkitd.sock") }

// startDaemon starts a buildkitd that keeps its cache in dir, and waits until it listens.
func startDaemon(ctx context.Context, dir string, progress io.Writer) (_ *daemon, err error) {
	attributes, err := daemonAttributes()
	if err != nil {
		return nil, err
	}
	if err := needTools(); err != nil {
		return nil, err
	}
	d := &daemon{lock: flock.New(filepath.Join(dir, "lock")), ended: make(chan struct{})}
	defer func() {
		if err != nil {
			d.stop()
		}
	}()
	if err := d.acquireLock(ctx, dir, progress); err != nil {
		return nil, err
	}
	// With a link in the path of its state, BuildKit fails every step that has a cache folder.
	if dir, err = filepath.EvalSymlinks(dir); err != nil {
		return nil, err
	}
	program, err := findDaemon(ctx, dir, progress)
	if err != nil {
		return nil, err
	}
	// Not below dir: a socket's path has room for only 107 bytes.
	if d.runDir, err = os.MkdirTemp("", "imgtool-buildkit-"); err != nil {
		return nil, err
	}
	log, err := os.Create(filepath.Join(dir, "buildkitd.log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := d.command(program, filepath.Join(dir, "state"))
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, attributes
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("starting buildkitd: %w", err)
	}
	d.cmd = cmd
	go func() {
		_ = cmd.Wait() // its log has the reason
		close(d.ended)
	}()
	return d, d.awaitSocket(ctx, log.Name())
}

func needTools() error {
	packages := [][2]string{{"runc", "runc"}, {"unshare", "util-linux"}}
	if os.Geteuid() != 0 {
		packages = [][2]string{{"runc", "runc"}, {"rootlesskit", "rootlesskit"}, {"newuidmap", "uidmap"}}
	}
	for _, p := range packages {
		if _, err := exec.LookPath(p[0]); err != nil {
			return fmt.Errorf("%s, which a private buildkitd needs, is not on PATH; install it (apt-get install %s), or name a running BuildKit with --buildkit", p[0], p[1])
		}
	}
	return nil
}

func (d *daemon) acquireLock(ctx context.Context, dir string, progress io.Writer) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if free, err := d.lock.TryLock(); free || err != nil {
		return err
	}
	fmt.Fprintln(progress, "waiting for another build that is using the private buildkitd")
	_, err := d.lock.TryLockContext(ctx, 50*time.Millisecond)
	return err
}

// command returns the daemon's command. It runs in mount and PID namespaces of its own, so that
// every mount and every step's process ends with it.
func (d *daemon) command(program, state string) *exec.Cmd {
	args := []string{"unshare", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"}
	if os.Geteuid() != 0 {
		args = []string{"rootlesskit", "--pidns", "--state-dir", filepath.Join(d.runDir, "rootlesskit")}
	}
	args = append(args, program, "--root", state, "--addr", "unix://"+d.socket(),
		"--otel-socket-path", filepath.Join(d.runDir, "otel.sock"),
		"--oci-worker=true", "--containerd-worker=false", "--oci-worker-net=host", "--cdi-disabled")
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Env = append(os.Environ(), "XDG_RUNTIME_DIR="+d.runDir)
	return cmd
}

func (d *daemon) awaitSocket(ctx context.Context, log string) error {
	for {
		if conn, err := net.Dial("unix", d.socket()); err == nil {
			return conn.Close()
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-d.ended:
			return startError(log)
		case <-time.After(5 * time.Millisecond):
		}
	}
}

func startError(log string) error {
	data, _ := os.ReadFile(log) // the message names the file in any case
	if strings.Contains(string(data), syscall.ENOSPC.Error()) {
		return fmt.Errorf("starting buildkitd in %s: %w", filepath.Dir(log), syscall.ENOSPC)
	}
	need := "it needs the right to mount and to make namespaces"
	if os.Geteuid() != 0 {
		need = "without root it needs user namespaces and your ranges in /etc/subuid and /etc/subgid"
	}
	return errors.New("the private buildkitd did not start: " + lastLine(string(data)) + "; " + need + " (see " + log + "), or name a running BuildKit with --buildkit")
}

// stop ends the daemon, with SIGTERM and then SIGKILL, and releases the lock for the next build.
func (d *daemon) stop() {
	if d.cmd != nil {
		d.signal(syscall.SIGTERM, 15*time.Second)
		d.signal(syscall.SIGKILL, time.Minute)
	}
	_ = os.RemoveAll(d.runDir)
	_ = d.lock.Close()
}

func (d *daemon) signal(signal syscall.Signal, timeout time.Duration) {
	select {
	case <-d.ended:
		return
	default:
	}
	_ = syscall.Kill(-d.cmd.Process.Pid, signal) // it may have ended just now
	select {
	case <-d.ended:
	case <-time.After(timeout):
	}
}

// interruptGroupOnCancel makes a cancelled command send SIGINT to its children too.
func interruptGroupOnCancel(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGINT) }
}
