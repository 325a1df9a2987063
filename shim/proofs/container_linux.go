package proofs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/imgtool/imgtool/shim/internal/process"
	"github.com/imgtool/imgtool/shim/launch"
	"github.com/imgtool/imgtool/shim/receipt"
)

// entrypoint shows that the launch went through the entrypoint, and so through its checks. It goes
// by the program that PID 1 runs, since a process can take any name.
func entrypoint(_ context.Context, _ receipt.Requirement, proof *receipt.Proof) error {
	proof.Command = "readlink /proc/1/exe; command -v git"
	first, err := os.Readlink("/proc/1/exe")
	if errors.Is(err, os.ErrPermission) {
		return errors.New("PID 1 is another user's, so it is not the entrypoint or this is not the agent's user")
	} else if err != nil {
		return err
	}
	git, err := exec.LookPath("git")
	if err == nil {
		git, err = filepath.EvalSymlinks(git)
	}
	if err != nil {
		git = "none"
	}
	proof.Output, proof.Observed["pid_1"], proof.Observed["git_on_path"] = first+"\n"+git, first, git
	return nil
}

// privileges shows the user and capabilities of this process and of PID 1. A process started by an
// engine's exec does not descend from the entrypoint, so no_new_privs is read from PID 1, from
// which the agent inherits it.
func privileges(_ context.Context, _ receipt.Requirement, proof *receipt.Proof) error {
	proof.Command = "cat /proc/self/status /proc/1/status"
	own, ownErr := launch.ObservePrivileges(os.Getpid())
	first, firstErr := launch.ObservePrivileges(1)
	if err := errors.Join(ownErr, firstErr); err != nil {
		return err
	}
	const form = "%s: uid %d, gid %d, capabilities %#x, no_new_privs %t"
	proof.Output = fmt.Sprintf(form+"\n"+form, "this process", own.UID, own.GID, own.Capabilities, own.NoNewPrivs,
		"PID 1", first.UID, first.GID, first.Capabilities, first.NoNewPrivs)
	proof.Observed["user"] = either(own.UID == 0 || first.UID == 0, "root", "not root")
	proof.Observed["capabilities"] = either(own.Capabilities|first.Capabilities == 0, "none", "some")
	proof.Observed["no_new_privs"] = either(first.NoNewPrivs && (own.NoNewPrivs || wasExeced()), "set", "not set")
	return nil
}

func egress(_ context.Context, _ receipt.Requirement, proof *receipt.Proof) error {
	proof.Command = "list the network interfaces; under nftables, send a test packet over loopback; under a NetworkPolicy, try the keeper's canary port"
	seen, err := launch.ObserveEgress()
	proof.Output = seen.Detail
	switch {
	case err != nil:
		proof.Output, proof.Observed["closed_by"] = err.Error(), "nothing"
	case !seen.Proven:
		proof.Observed["closed_by"] = "declaration"
	case seen.Mode == launch.EgressNone:
		proof.Observed["closed_by"] = "no network"
	default:
		proof.Observed["closed_by"] = seen.Mode
	}
	return nil
}

// wasExeced reports whether an engine's exec started this process, in which case PID 1 is not among
// its ancestors.
func wasExeced() bool {
	pid := os.Getpid()
	for pid > 1 {
		var err error
		if pid, err = process.Parent(pid); err != nil {
			return false
		}
	}
	return pid == 0
}

func kernelVersion() (string, error) {
	var name unix.Utsname
	err := unix.Uname(&name)
	return "Linux " + unix.ByteSliceToString(name.Release[:]) + " " + unix.ByteSliceToString(name.Machine[:]), err
}

// guessEngine names the engine by the files and variables that it leaves in a container. None of
// them gives a version.
func guessEngine() string {
	if os.Getenv("KUBERNETES_SERVICE_HOST") != "" {
		return "kubernetes"
	}
	for _, mark := range [][2]string{{"/run/.containerenv", "podman"}, {"/.dockerenv", "docker"}} {
		if _, err := os.Lstat(mark[0]); err == nil {
			return mark[1]
		}
	}
	return "unknown"
}
