package runc

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"

	"github.com/moby/sys/user"
	"golang.org/x/sys/unix"
)

// Helper starts helper processes for one image.
type Helper struct {
	rootless bool
	// uid and gid are what an ordinary caller is in the container. Every other ID there is one of
	// the caller's subordinate IDs, so root's files stay out of the command's reach.
	uid, gid int64
}

// HelperFor returns the Helper for an image. An ordinary caller is mapped to the image's user, who
// can then use the caller's mounts, or to root if that user is not a number.
func HelperFor(imageUser string) Helper {
	if os.Geteuid() == 0 {
		return Helper{}
	}
	h := Helper{rootless: true}
	uid, gid, _ := strings.Cut(imageUser, ":")
	if n, err := strconv.ParseUint(uid, 10, 31); err == nil {
		h.uid, h.gid = int64(n), int64(n)
	}
	if n, err := strconv.ParseUint(gid, 10, 31); err == nil {
		h.gid = int64(n)
	}
	return h
}

// Ownership returns a cache key for the ID maps, which decide who owns an image's unpacked files on
// this machine.
func (h Helper) Ownership() string {
	if !h.rootless {
		return ""
	}
	maps, _ := h.idMaps() // spawn reports the error
	return fmt.Sprint(maps)
}

// Usable says why this user can't run containers with runc, or returns nil.
func Usable() error {
	if os.Geteuid() == 0 {
		var caps [2]unix.CapUserData
		err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &caps[0])
		if err != nil || caps[0].Effective&(1<<unix.CAP_SYS_ADMIN) == 0 {
			return errors.New("root lacks CAP_SYS_ADMIN here, as in an unprivileged container")
		}
		return nil
	}
	if _, err := exec.LookPath("newuidmap"); err != nil {
		return errors.New("an ordinary user needs newuidmap; install the package uidmap")
	}
	if setting := blockingSysctl(); setting != "" {
		return fmt.Errorf("the sysctl %s denies an ordinary user the namespaces that it needs", setting)
	}
	_, err := Helper{rootless: true}.idMaps()
	return err
}

// blockingSysctl returns the sysctl that denies an ordinary user namespaces, if one does.
// engine.Open then skips a runc that is installed but would fail, as on Ubuntu.
func blockingSysctl() string {
	reads := func(name, want string) bool {
		text, _ := os.ReadFile(name)
		return strings.TrimSpace(string(text)) == want
	}
	switch {
	case reads("/proc/sys/user/max_user_namespaces", "0"):
		return "user.max_user_namespaces"
	case reads("/proc/sys/kernel/unprivileged_userns_clone", "0"):
		return "kernel.unprivileged_userns_clone"
	case reads("/proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1") && reads("/proc/self/attr/current", "unconfined"):
		return "kernel.apparmor_restrict_unprivileged_userns"
	}
	return ""
}

// idMaps returns the arguments of newuidmap and newgidmap.
func (h Helper) idMaps() (map[string][]string, error) {
	const remedy = "add them with usermod --add-subuids FIRST-LAST --add-subgids FIRST-LAST USER"
	me, _ := user.CurrentUser() // the files may also name a user by number
	mine := func(s user.SubID) bool { return s.Name == me.Name || s.Name == strconv.Itoa(os.Geteuid()) }
	uids, _ := user.ParseSubIDFileFilter("/etc/subuid", mine)
	gids, _ := user.ParseSubIDFileFilter("/etc/subgid", mine)
	if len(uids) == 0 || len(gids) == 0 {
		return nil, fmt.Errorf("this user has no IDs in /etc/subuid and /etc/subgid; %s", remedy)
	}
	return map[string][]string{
		"newuidmap": idMap(h.uid, int64(os.Geteuid()), uids),
		"newgidmap": idMap(h.gid, int64(os.Getegid()), gids),
	}, nil
}

// idMap maps the container's ID kept to self, and the others, from 0 up, to the ranges.
func idMap(kept, self int64, ranges []user.SubID) []string {
	text := fmt.Sprintln(kept, self, 1)
	var next int64
	for _, r := range ranges {
		for r.Count > 0 {
			if next == kept {
				next++
			}
			n := r.Count
			if next < kept {
				n = min(n, kept-next)
			}
			text += fmt.Sprintln(next, r.SubID, n)
			next, r.SubID, r.Count = next+n, r.SubID+n, r.Count-n
		}
	}
	return strings.Fields(text)
}

func (h Helper) spawn(cmd *exec.Cmd) error {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	// In a session of its own, the terminal's Ctrl-C can't stop it before it has cleaned up.
	cmd.SysProcAttr.Setsid = true
	if h.rootless {
		cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
		cmd.SysProcAttr.AmbientCaps = allCapabilities()
	}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("making namespaces for runc: %w; allow this user to make them, or choose another engine", err)
	}
	if !h.rootless {
		return nil
	}
	err := h.mapIDs(cmd.Process.Pid)
	if err != nil {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
	return err
}

func (h Helper) mapIDs(pid int) error {
	maps, err := h.idMaps()
	for program, args := range maps {
		if out, err := exec.Command(program, append([]string{strconv.Itoa(pid)}, args...)...).CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w: %s", program, err, bytes.TrimSpace(out))
		}
	}
	return err
}

// allCapabilities lists every capability. As ambient ones they survive the helper's exec, which
// precedes its ID maps.
func allCapabilities() []uintptr {
	var caps []uintptr
	for c := uintptr(0); unix.Prctl(unix.PR_CAPBSET_READ, c, 0, 0, 0) == nil; c++ {
		caps = append(caps, c)
	}
	return caps
}

func becomeRoot() error {
	if err := errors.Join(syscall.Setgroups(nil), syscall.Setgid(0), syscall.Setuid(0)); err != nil {
		return fmt.Errorf("becoming root in a user namespace: %w", err)
	}
	return nil
}
