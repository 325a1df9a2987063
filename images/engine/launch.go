package engine

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// Launch describes one container. The zero value runs the image as its config says, with Docker's
// default capabilities, no network, and a writable root that is thrown away.
type Launch struct {
	// Entrypoint, unless nil, replaces the image's entrypoint and drops its command.
	Entrypoint []string
	// Command, unless empty, replaces the image's command.
	Command []string
	// Env holds NAME=VALUE entries that add to or replace the image's.
	Env []string
	// User and WorkDir replace the image's.
	User, WorkDir string
	Hostname      string
	Mounts        []Mount
	// ScratchLayer is applied on top of the image for this launch alone.
	ScratchLayer v1.Layer
	Network      Network
	// DropCaps drops every capability and sets no_new_privs.
	DropCaps bool
	// Limits bounds the container. If it fails after reaching one, a line on Stderr says so.
	Limits Limits

	// Stdin is empty when nil. Unless it is a file, Run waits for a pending read of it.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// TTY gives the container a terminal. Stdin and Stdout must be one.
	TTY bool
	// Signals are passed to the container's first process. It gets no others, not even the Ctrl-C
	// of the caller's terminal, unless TTY is set.
	Signals <-chan os.Signal
	// Started, unless nil, is called once, when the container has been made and is being started.
	Started func()
}

// Mount shows a file, folder or socket of this machine in the container.
type Mount struct {
	Source, Target string
	ReadOnly       bool
	// Own gives the command the access of Source's owner, and what it creates goes to that owner.
	// Where the engine can't map the IDs, the command runs under the owner's, which can't be
	// root's. With root's folder the command can make no file setuid. All such mounts must have one owner.
	Own bool
}

// Network says which interfaces a container has.
type Network int

const (
	// NoNetwork is loopback alone.
	NoNetwork Network = iota
	// DeadEnd adds an interface that is up and has an address, but no route out.
	DeadEnd
)

const defaultPath = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// complete fills in what the launch leaves to the image, so that all engines start the same
// process. Afterwards Command is the whole argument list.
func (l Launch) complete(image v1.Config) (Launch, error) {
	if l.Entrypoint == nil {
		l.Entrypoint = image.Entrypoint
		if len(l.Command) == 0 {
			l.Command = image.Cmd
		}
	}
	l.Command, l.Entrypoint = slices.Concat(l.Entrypoint, l.Command), nil
	if len(l.Command) == 0 {
		return l, errors.New("the image names no command; give one")
	}
	for _, entry := range l.Env {
		name, _, ok := strings.Cut(entry, "=")
		if !ok || name == "" || name[0] == '#' || strings.ContainsAny(name, " \t\r\n") {
			return l, fmt.Errorf("the variable %q is not of the form NAME=VALUE", name)
		}
	}
	l.User = cmp.Or(l.User, image.User, "0")
	l.WorkDir = path.Join("/", cmp.Or(l.WorkDir, image.WorkingDir))
	l.Hostname = cmp.Or(l.Hostname, "sandbox")
	var err error
	l.Mounts, err = completeMounts(l.Mounts)
	if l.Limits.ShmSize > 0 && slices.ContainsFunc(l.Mounts, func(m Mount) bool { return m.Target == "/dev/shm" }) {
		return l, errors.New("--shm-size can't be enforced: a mount covers /dev/shm; leave one of them out")
	}
	return l, err
}

func completeMounts(mounts []Mount) ([]Mount, error) {
	mounts = slices.Clone(mounts)
	for i, m := range mounts {
		if !path.IsAbs(m.Target) || path.Clean(m.Target) == "/" {
			return nil, fmt.Errorf("mounting %s: the target %q must be an absolute path below /", m.Source, m.Target)
		}
		source, err := filepath.Abs(m.Source)
		if err == nil {
			source, err = filepath.EvalSymlinks(source)
		}
		if err != nil {
			return nil, fmt.Errorf("mounting %s: %w", m.Source, err)
		}
		mounts[i].Source, mounts[i].Target = source, path.Clean(m.Target)
	}
	// A folder goes first, or it would hide the read-only mount that protects a path inside it.
	slices.SortStableFunc(mounts, func(a, b Mount) int { return cmp.Compare(a.Target, b.Target) })
	for i := 1; i < len(mounts); i++ {
		if mounts[i].Target == mounts[i-1].Target {
			return nil, fmt.Errorf("two mounts have the target %s; keep one", mounts[i].Target)
		}
	}
	return mounts, nil
}

// mergeEnv keeps the last value of each variable.
func mergeEnv(lists ...[]string) []string {
	var merged []string
	at := map[string]int{}
	for _, entry := range slices.Concat(lists...) {
		name, _, ok := strings.Cut(entry, "=")
		if i, seen := at[name]; ok && seen {
			merged[i] = entry
		} else if ok {
			at[name] = len(merged)
			merged = append(merged, entry)
		}
	}
	return merged
}
