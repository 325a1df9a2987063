package engine

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/term"
)

const fifoVariable = "IMGTOOL_TEST_FIFO"

// killCase names the processes of a run that get SIGKILL together.
type killCase struct {
	victims string
	// thenCancel ends the run's context afterwards, for victims that the run can do without.
	thenCancel bool
	// nextRunCleans and nextRunKills say what is left to the next run.
	nextRunCleans, nextRunKills bool
}

var (
	runcKills = []killCase{
		{victims: "group"}, {victims: "helper"}, {victims: "runc"}, {victims: "helper runc"},
		{victims: "caller helper", nextRunCleans: true},
		{victims: "caller runc", nextRunCleans: true},
		{victims: "caller helper runc", nextRunCleans: true},
	}
	clientKills = []killCase{
		{victims: "group"}, {victims: "client"}, {victims: "caller client"}, {victims: "client watchers"},
		{victims: "watchers", thenCancel: true},
		{victims: "caller client watchers", nextRunCleans: true, nextRunKills: true},
	}
)

// testKills checks that no SIGKILL leaves a container or its remains, or disturbs another run.
func testKills(t *testing.T, name string) {
	cases := clientKills
	if name == "runc" {
		cases = runcKills
	}
	bystander := startCaller(t, name)
	before := inventory(t, name)
	for _, c := range cases {
		t.Run(c.victims, func(t *testing.T) {
			caller := startCaller(t, name)
			remains := func() string { return inventory(t, name) }
			if name == "runc" {
				id := caller.runcID(t)
				remains = func() string { return inventory(t, name) + runcRemains(id) }
			}
			caller.kill(t, strings.Fields(c.victims))
			if c.thenCancel {
				require.NoError(t, caller.Process.Signal(syscall.SIGTERM))
			}
			if !c.nextRunKills {
				caller.requireContainerEnds(t)
			}
			_ = caller.Wait() // it was killed, or its run failed
			if !strings.Contains(c.victims, "caller") && c.victims != "group" {
				assert.Equal(t, before, remains(), "the caller lived, so it cleans up")
				assert.Equal(t, caller.modeBefore, terminalMode(t, caller.terminal))
			}
			assert.EventuallyWithT(t, func(collect *assert.CollectT) {
				if c.nextRunCleans {
					eng, err := Open(t.Context(), name)
					require.NoError(collect, err)
					prepared, err := eng.Prepare(t.Context(), busybox(t))
					require.NoError(collect, err)
					require.NoError(collect, prepared.Close())
				}
				assert.Equal(collect, before, remains())
			}, time.Minute, 50*time.Millisecond)
			caller.requireContainerEnds(t)
		})
	}
	_, err := bystander.keyboard.WriteString("alive\n")
	require.NoError(t, err)
	bystander.requireLine(t, "alive")
	require.NoError(t, bystander.Process.Signal(syscall.SIGTERM))
	require.NoError(t, bystander.Wait())
}

// runcRemains lists a container's cgroups and root's state of it.
func runcRemains(id string) string {
	out, _ := exec.Command("find", "/sys/fs/cgroup", "/run/runc", "-name", id).Output()
	return string(out)
}

// caller is a process that runs a container on a terminal. The container holds a FIFO open, so the
// end of the FIFO is the end of the container.
type caller struct {
	*exec.Cmd
	keyboard, terminal, fifo *os.File
	modeBefore               *term.State
}

func TestCallerAsChild(t *testing.T) {
	ctx, stop := signal.NotifyContext(t.Context(), syscall.SIGTERM)
	defer stop()
	_, err := preparedForParent(t).Run(ctx, Launch{
		Command: []string{`exec >/fifo; echo ready; read line; echo $line; sleep 1d`},
		Mounts:  []Mount{{Source: os.Getenv(fifoVariable), Target: "/fifo"}},
		Stdin:   os.Stdin, Stdout: os.Stdout, TTY: true, Network: DeadEnd,
	})
	require.ErrorIs(t, err, context.Canceled)
}

// startCaller returns once the container is running.
func startCaller(t *testing.T, name string) *caller {
	t.Helper()
	c := &caller{Cmd: exec.Command(os.Args[0], "-test.run=^TestCallerAsChild$")}
	dir, err := os.MkdirTemp("", "fifo")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	path := filepath.Join(dir, "fifo")
	require.NoError(t, syscall.Mkfifo(path, 0o666))
	require.NoError(t, os.Chmod(path, 0o666))
	require.NoError(t, os.Chmod(dir, 0o755))
	c.fifo, err = os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	require.NoError(t, err)
	// Without a writer, the FIFO would end before the container has opened it.
	writer, err := os.OpenFile(path, os.O_WRONLY, 0)
	require.NoError(t, err)
	defer writer.Close()
	c.keyboard, c.terminal, err = pty.Open()
	require.NoError(t, err)
	c.modeBefore = terminalMode(t, c.terminal)

	c.Env = append(os.Environ(), engineVariable+"="+name, fifoVariable+"="+path)
	c.Stdin, c.Stdout, c.SysProcAttr = c.terminal, c.terminal, &syscall.SysProcAttr{Setsid: true}
	require.NoError(t, c.Start())
	t.Cleanup(func() {
		_, _ = c.Process.Kill(), c.Wait()
		_, _, _ = c.fifo.Close(), c.keyboard.Close(), c.terminal.Close()
	})
	c.requireLine(t, "ready")
	return c
}

func terminalMode(t *testing.T, terminal *os.File) *term.State {
	mode, err := term.GetState(int(terminal.Fd()))
	require.NoError(t, err)
	return mode
}

func (c *caller) requireLine(t *testing.T, want string) {
	t.Helper()
	require.NoError(t, c.fifo.SetReadDeadline(time.Now().Add(3*time.Minute)))
	line, err := bufio.NewReader(c.fifo).ReadString('\n')
	require.NoError(t, err)
	require.Equal(t, want+"\n", line)
}

func (c *caller) requireContainerEnds(t *testing.T) {
	t.Helper()
	require.NoError(t, c.fifo.SetReadDeadline(time.Now().Add(45*time.Second)))
	_, err := io.ReadAll(c.fifo)
	require.NoError(t, err, "the container is still running")
}

// kill stops all victims before it kills any, so that none can act on another's death.
func (c *caller) kill(t *testing.T, victims []string) {
	t.Helper()
	var pids []int
	for _, victim := range victims {
		found := c.find(victim)
		require.NotEmpty(t, found, victim)
		pids = append(pids, found...)
	}
	for _, pid := range pids {
		require.NoError(t, syscall.Kill(pid, syscall.SIGSTOP))
	}
	for _, pid := range pids {
		_ = syscall.Kill(pid, syscall.SIGKILL) // it may have died with an earlier one
	}
}

func (c *caller) find(victim string) []int {
	pid := c.Process.Pid
	switch victim {
	case "group":
		return []int{-pid}
	case "helper":
		return childrenWith(pid, "imgtool-runc-helper")
	case "runc":
		return childrenWith(c.find("helper")[0], "run")
	case "client":
		return childrenWith(pid, "start")
	case "watchers":
		return childrenWith(pid, "/bin/sh")
	}
	return []int{pid}
}

func (c *caller) runcID(t *testing.T) string {
	runc := c.find("runc")
	require.Len(t, runc, 1)
	args := arguments(runc[0])
	return args[len(args)-1]
}

// childrenWith returns the children of a process that have an argument.
func childrenWith(parent int, argument string) (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil || !slices.Contains(arguments(pid), argument) {
			continue
		}
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		if strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", parent)) {
			pids = append(pids, pid)
		}
	}
	return pids
}

func arguments(pid int) []string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
	return strings.Split(strings.TrimSuffix(string(text), "\x00"), "\x00")
}

func TestKillsAsChild(t *testing.T) { testKills(t, os.Getenv(engineVariable)) }
