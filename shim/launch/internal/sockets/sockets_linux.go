// Package sockets finds the Unix sockets that a launcher has let into a container. At a launch nothing
// in the container has run yet, so whatever listens on one is outside it, whatever the socket is called.
// No listener ever gets a connection.
package sockets

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/imgtool/imgtool/shim/launch/internal/mounts"
)

// A search reads at most so many folders and entries, nearest first, so that a large workspace
// does not slow the launch.
const (
	maxFolders = 128
	maxEntries = 8192
)

// usualFolders are where sockets live below a host's root, /var, /run or a home. Each gets a search
// of its own in every mounted folder, so that they are reached however much else the mount holds.
var usualFolders = []string{
	"run", "var/run", "tmp", "user", "run/user", "var/snap", "var/lib/incus", "var/lib/lxd",
	".docker", ".colima", ".lima", ".rd", ".orbstack", ".local/share/containers/podman",
	".ssh", ".gnupg", ".1password", ".tmux",
}

// searchFirst holds the name prefixes of the folders that a search reads before their siblings.
var searchFirst = []string{
	"ssh-", "tmux-", "docker", "podman", "containerd", "buildkit", "k3s", "crio", "dbus", "systemd",
}

// usualNames are those of the daemons' sockets. They are tried in a folder that can be entered but not listed.
var usualNames = []string{
	"docker.sock", "podman.sock", "containerd.sock", "buildkitd.sock", "agent.sock",
	"bus", "system_bus_socket", "private", "default",
}

// Variables tell clients where a control socket is.
var Variables = []string{
	"DOCKER_HOST", "CONTAINER_HOST", "CONTAINERD_ADDRESS", "CONTAINER_RUNTIME_ENDPOINT", "BUILDKIT_HOST",
	"DBUS_SESSION_BUS_ADDRESS", "DBUS_SYSTEM_BUS_ADDRESS", "NOTIFY_SOCKET", "TMUX", "SSH_AUTH_SOCK",
	"XDG_RUNTIME_DIR", "TMUX_TMPDIR",
}

// kernelTypes are the file systems that can't hold a socket.
var kernelTypes = []string{
	"proc", "sysfs", "cgroup", "cgroup2", "devpts", "mqueue",
	"securityfs", "debugfs", "tracefs", "bpf", "autofs",
}

// All returns the mounted and the abstract sockets.
func All(table mounts.Table) ([]string, error) {
	abstract, err := Abstract()
	return append(Mounted(table), abstract...), err
}

// Foreign is All for a container in which commands have run: it leaves out the sockets that are dead, or
// bound in the container's network namespace. The kernel lists those under the name that they were bound
// to, which may be relative, or have a suffix that was then dropped, as ssh's has.
func Foreign(table mounts.Table) ([]string, error) {
	found := Mounted(table)
	own, err := os.ReadFile("/proc/net/unix")
	return slices.DeleteFunc(found, func(name string) bool {
		base := filepath.Base(name)
		return isDead(name) || strings.Contains(string(own), "/"+base) || strings.Contains(string(own), " "+base+"\n")
	}), err
}

// Mounted returns the sockets that are mounted or lie in a mounted folder, and those that Variables
// name.
func Mounted(table mounts.Table) []string {
	starts := []string{"/run", "/var/run", "/tmp"}
	for _, mount := range table {
		// The root is the image, and a layer can't hold a socket.
		if mount.Point == "/" || slices.Contains(kernelTypes, mount.Type) {
			continue
		}
		starts = append(starts, mount.Point)
		if info, err := os.Stat(mount.Point); err == nil && info.IsDir() {
			for _, folder := range usualFolders {
				starts = append(starts, filepath.Join(mount.Point, folder))
			}
		}
	}
	for _, variable := range Variables {
		// unix:///PATH, unix:path=/PATH,guid=ID and tmux's /PATH,PID,INDEX
		_, path, _ := strings.Cut(os.Getenv(variable), "/")
		path, _, _ = strings.Cut(path, ",")
		if path = filepath.Clean("/" + path); path != "/" {
			starts = append(starts, path)
		}
	}
	slices.Sort(starts)
	var found []string
	for _, start := range slices.Compact(starts) {
		found = append(found, search(start)...)
	}
	// A daemon that is down may come back, and make its socket anew in a mounted folder.
	return slices.DeleteFunc(found, func(name string) bool {
		return !slices.Contains(usualNames, filepath.Base(name)) && isDead(name)
	})
}

// isDead reports whether no socket is bound to the file any more. The probe is a datagram
// socket, which the kernel turns away from a listener as of the wrong type, so it starts no service.
func isDead(name string) bool {
	// A descriptor spares the limit on the length of a socket's path.
	file, err := unix.Open(name, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(file)
	probe, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return false
	}
	defer unix.Close(probe)
	err = unix.Connect(probe, &unix.SockaddrUnix{Name: "/proc/self/fd/" + strconv.Itoa(file)})
	return errors.Is(err, unix.ECONNREFUSED)
}

// search returns the sockets at or below a path. It follows no link below it: a link leads into the
// image or to another mount.
func search(start string) []string {
	info, err := os.Stat(start)
	switch {
	case err == nil && info.Mode().Type() == fs.ModeSocket:
		return []string{start}
	case err != nil || !info.IsDir():
		return nil
	}
	var found []string
	queue, left := []string{start}, maxEntries
	for i := 0; i < min(len(queue), maxFolders) && left > 0; i++ {
		entries := list(queue[i], left)
		left -= len(entries)
		for _, entry := range entries {
			switch entry.Type() {
			case fs.ModeSocket:
				found = append(found, filepath.Join(queue[i], entry.Name()))
			case fs.ModeDir:
				at := len(queue)
				if slices.ContainsFunc(searchFirst, func(prefix string) bool { return strings.HasPrefix(entry.Name(), prefix) }) {
					at = i + 1
				}
				queue = slices.Insert(queue, at, filepath.Join(queue[i], entry.Name()))
			}
		}
	}
	return found
}

func list(folder string, limit int) []fs.DirEntry {
	dir, err := os.Open(folder)
	if err == nil {
		defer dir.Close()
		entries, _ := dir.ReadDir(limit)
		return entries
	}
	var entries []fs.DirEntry
	for _, name := range usualNames {
		if info, err := os.Lstat(filepath.Join(folder, name)); err == nil {
			entries = append(entries, fs.FileInfoToDirEntry(info))
		}
	}
	return entries
}

// Abstract returns the listening sockets, spelled @NAME, that have no file. They come with a
// network namespace that is shared with the host or another container.
func Abstract() ([]string, error) {
	table, err := os.ReadFile("/proc/net/unix")
	var found []string
	for line := range strings.Lines(string(table)) {
		const flags, listening = 3, "00010000"
		columns, name, abstract := strings.Cut(strings.TrimSuffix(line, "\n"), " @")
		if fields := strings.Fields(columns); abstract && len(fields) == 7 && fields[flags] == listening {
			found = append(found, "@"+name)
		}
	}
	return found, err
}
