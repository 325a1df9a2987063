package runc

import (
	"bytes"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/imgtool/imgtool/images/engine/internal/limits"
	"github.com/imgtool/imgtool/images/engine/internal/netns"
)

// Container describes a launch, with every default filled in.
type Container struct {
	// Runc is the program, Bundle an empty folder, and Unpacked the folders that Unpack filled.
	Runc, Bundle            string
	Unpacked                []string
	Args, Env               []string
	User, WorkDir, Hostname string
	Mounts                  []Mount
	// Layer is a tar stream to apply first.
	Layer                  []byte
	DeadEnd, DropCaps, TTY bool
	Limits                 Limits
}

// Mount is engine.Mount.
type Mount struct {
	Source, Target string
	ReadOnly, Own  bool
}

// pidFile is where runc writes the ID of the container's first process, once that has started.
const pidFile = "pid"

func (c *Container) run(rootless bool, requests *gob.Decoder) (code int, err error) {
	// A service manager signals every process. The parent decides what the container gets.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	root, id := stateRoot(c.Bundle, rootless), containerID(c.Bundle)
	state := filepath.Join(root, id)
	defer func() {
		// A runc that left its state may have left the container, which only the helper's end
		// stops.
		if _, statErr := os.Lstat(state); statErr != nil {
			err = errors.Join(err, c.removeBundle())
		}
	}()
	var set limits.Set
	if c.Limits != (Limits{}) {
		if set, err = c.Limits.On(limits.ThisMachine(id, rootless)); err != nil {
			return 0, err
		}
	}
	if err := c.mountRoot(rootless); err != nil {
		return 0, err
	}
	hostProc, err := mountProc()
	if err != nil {
		return 0, err
	}
	if err := netns.SetUp(c.DeadEnd); err != nil {
		return 0, err
	}
	if err := c.writeSpec(set, rootless); err != nil {
		return 0, err
	}
	args := []string{"--root", root, "--log", "log.json", "--log-format", "json", "run", "--pid-file", pidFile}
	if set.Counted() {
		args = append(args, "--keep")
	}
	if rootless {
		args = append([]string{"--rootless=true"}, args...)
	}
	cmd := exec.Command(c.Runc, append(args, id)...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	// Given a socket to notify, runc would mount it in the container.
	_ = os.Unsetenv("NOTIFY_SOCKET")
	if err := cmd.Start(); err != nil {
		return 0, fmt.Errorf("starting runc: %w", err)
	}
	var stateFile sync.Mutex
	go func() {
		pid := awaitPID()
		stateFile.Lock()
		defer stateFile.Unlock()
		_ = publishPID(state, pid, hostProc) // the run itself doesn't need it
	}()
	go forwardSignals(requests, cmd.Process)
	_ = cmd.Wait() // the exit code is read below
	if !cmd.ProcessState.Exited() {
		return 0, fmt.Errorf("runc ended early: %s", cmd.ProcessState)
	}
	if _, err := os.Stat(pidFile); err != nil {
		return 0, fmt.Errorf("runc could not start the container: %q", loggedError())
	}
	code = cmd.ProcessState.ExitCode()
	if set.Counted() {
		stateFile.Lock()
		defer stateFile.Unlock()
		_ = explainAndRemove(state, set, code) // the parent removes what is left
	}
	return code, nil
}

// forwardSignals passes the parent's signals to runc. When the parent closes the pipe or sends
// SIGKILL, it kills the container.
func forwardSignals(requests *gob.Decoder, runc *os.Process) {
	pending := make(chan syscall.Signal, 64)
	go func() {
		awaitPID() // until then, a signal could end runc itself
		for number := range pending {
			_ = runc.Signal(number)
		}
	}()
	var number syscall.Signal
	for requests.Decode(&number) == nil && number != syscall.SIGKILL {
		pending <- number
	}
	// Killing runc is the last resort, since runc is what restores the terminal and removes the
	// cgroups.
	time.AfterFunc(20*time.Second, func() { _ = runc.Kill() })
	_ = syscall.Kill(awaitPID(), syscall.SIGKILL)
}

// awaitPID returns the ID of the container's first process. It never returns if there is none.
func awaitPID() int {
	for ; ; time.Sleep(10 * time.Millisecond) {
		text, _ := os.ReadFile(pidFile) // runc renames it into place
		if pid, err := strconv.Atoi(string(text)); err == nil {
			return pid
		}
	}
}

func loggedError() string {
	log, _ := os.ReadFile("log.json")
	message := "it gave no reason"
	for line := range bytes.Lines(log) {
		var entry struct{ Level, Msg string }
		if json.Unmarshal(line, &entry) == nil && entry.Level == "error" {
			message = entry.Msg
		}
	}
	return message
}
