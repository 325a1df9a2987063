package checkout

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"
)

// inherited are the only variables that git gets. Others may hold a credential, or name another
// repository.
var inherited = []string{"PATH", "HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"}

// Git returns a git command in a folder that no agent can write. Root runs it as the folder's owner,
// whose files it may write and whose settings it obeys.
func Git(ctx context.Context, folder string, args ...string) *exec.Cmd {
	cmd := command(ctx, folder, args...)
	if uid, gid, other := Owner(folder); other {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	}
	return cmd
}

// Owner returns a folder's owner, and whether this process is root and that owner is not.
func Owner(folder string) (uid, gid int, other bool) {
	var stat syscall.Stat_t
	err := syscall.Stat(folder, &stat)
	return int(stat.Uid), int(stat.Gid), err == nil && os.Geteuid() == 0 && stat.Uid != 0
}

func command(ctx context.Context, folder string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "git", args...)
	cmd.Dir, cmd.Env = folder, []string{"LC_ALL=C", "GIT_NO_LAZY_FETCH=1", "GIT_TERMINAL_PROMPT=0"}
	for _, name := range inherited {
		if value, set := os.LookupEnv(name); set {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	// SIGTERM lets git remove its locks, and a group of its own keeps a terminal's Ctrl-C away.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGTERM) }
	cmd.WaitDelay = 10 * time.Second
	return cmd
}

// Ask returns the output of Git without its last newline.
func Ask(ctx context.Context, folder string, args ...string) (string, error) {
	out, err := Git(ctx, folder, args...).Output()
	if failed, ok := errors.AsType[*exec.ExitError](err); ok && len(failed.Stderr) > 0 {
		err = errors.New(string(bytes.TrimSpace(failed.Stderr)))
	}
	if err != nil {
		return "", fmt.Errorf("git %s in %q: %w", args[0], folder, err)
	}
	return strings.TrimSuffix(string(out), "\n"), nil
}

// Identity returns user.name and user.email as the operator's git sees them in a folder. Either may
// be empty. Reading settings runs no program, so the folder may be a workspace.
func Identity(ctx context.Context, folder string) (name, email string) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	out, _ := command(ctx, folder, "config", "--null", "--get-regexp", `^user\.(name|email)$`).Output()
	last := map[string]string{}
	for entry := range strings.SplitSeq(string(out), "\x00") {
		key, value, _ := strings.Cut(entry, "\n")
		last[key] = value
	}
	return last["user.name"], last["user.email"]
}

// Remote is a remote of a checkout. Its URL may hold a password.
type Remote struct{ Name, URL string }

// Remotes returns a checkout's remotes with the URLs that pushes go to, origin first.
func Remotes(ctx context.Context, folder string) ([]Remote, error) {
	listing, err := Ask(ctx, folder, "remote", "--verbose")
	var remotes []Remote
	for line := range strings.SplitSeq(listing, "\n") {
		name, rest, _ := strings.Cut(line, "\t")
		if url, isPush := strings.CutSuffix(rest, " (push)"); isPush && name == "origin" {
			remotes = slices.Insert(remotes, 0, Remote{name, url})
		} else if isPush {
			remotes = append(remotes, Remote{name, url})
		}
	}
	return remotes, err
}
