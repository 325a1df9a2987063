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
	"strings"
	"syscall"
	"time"

	"github.com/imgtool/imgtool/images/engine/internal/netns"
)

// Container is a launch with nothing left to defaults.
type Container struct {
	// Runc is the program, Unpacked the folder that Unpack filled, and Bundle an empty folder.
	Runc, Unpacked, Bundle  string
	Args, Env               []string
	User, WorkDir, Hostname string
	Mounts                  []Mount
	// Layer is a tar stream to apply first.
	Layer                  []byte
	DeadEnd, DropCaps, TTY bool
}

// Mount is engine.Mount.
type Mount struct {
	Source, Target string
	ReadOnly, Own  bool
}

func (c *Container) run(rootless bool, orders *gob.Decoder) (code int, err error) {
	// A service manager signals every process. The parent decides what the container gets.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer func() { err = errors.Join(err, c.removeBundle()) }()
	if err := c.mountRoot(rootless); err != nil {
		return 0, err
	}
	if err := netns.SetUp(c.DeadEnd); err != nil {
		return 0, err
	}
	if err := c.writeSpec(rootless); err != nil {
		return 0, err
	}
	id := "imgtool-" + strings.ToLower(filepath.Base(c.Bundle))
	runc := func(args ...string) *exec.Cmd {
		if rootless {
			args = append([]string{"--rootless=true", "--root", filepath.Join(c.Bundle, "state")}, args...)
		}
		return exec.Command(c.Runc, args...)
	}
	cmd := runc("--log", "log.json", "--log-format", "json", "run", "--pid-file", "pid", id)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	// Given a socket to notify, runc would mount it in the container.
	_ = os.Unsetenv("NOTIFY_SOCKET")
	if err := cmd.Start(); err != nil {
		return 0, fmt.Errorf("starting runc: %w", err)
	}
	go obey(orders, cmd.Process, func() { _ = runc("kill", id, "KILL").Run() })
	_ = cmd.Wait() // the exit code is read below
	if !cmd.ProcessState.Exited() {
		_ = runc("delete", "--force", id).Run()
		return 0, fmt.Errorf("runc ended early: %s", cmd.ProcessState)
	}
	if _, err := os.Stat("pid"); err != nil {
		return 0, fmt.Errorf("runc could not start the container: %q", loggedError())
	}
	return cmd.ProcessState.ExitCode(), nil
}

// obey passes signals on until the parent hangs up, and then ends the container.
func obey(orders *gob.Decoder, runc *os.Process, kill func()) {
	var number syscall.Signal
	for orders.Decode(&number) == nil && number != syscall.SIGKILL {
		_ = runc.Signal(number)
	}
	// The container may not exist yet. Killing runc is the last resort, since runc is what restores
	// the terminal and removes the cgroups.
	for start := time.Now(); time.Since(start) < 20*time.Second; time.Sleep(50 * time.Millisecond) {
		kill()
	}
	_ = runc.Kill()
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
