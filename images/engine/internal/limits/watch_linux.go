package limits

import (
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Watch follows the cgroups of a Podman or Docker container that is about to start, since the engine
// removes them as soon as it ends. stop also reports whether they were found on this machine.
func Watch(s Set, id string) (stop func() (r Reached, found bool), err error) {
	stopped, running, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	var reached Reached
	var cgroups []string
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer stopped.Close()
		for start, last := time.Now(), false; !last; {
			if cgroups == nil {
				cgroups = find(id)
			}
			events := append([]unix.PollFd{{Fd: int32(stopped.Fd()), Events: unix.POLLIN}}, openEvents(cgroups)...)
			reached.Read(s, cgroups)
			// The rounds slow down, since a run may take days, or be on another machine.
			wait := min(5*time.Millisecond+time.Since(start)/100, time.Second)
			_, _ = unix.Poll(events, int(wait.Milliseconds())) // a signal only shortens the round
			reached.Read(s, cgroups)
			last = events[0].Revents != 0
			for _, event := range events[1:] {
				_ = unix.Close(int(event.Fd))
			}
		}
	}()
	return func() (Reached, bool) {
		_ = running.Close()
		<-done
		return reached, cgroups != nil
	}, nil
}

// find returns the cgroups that a container may have, once one exists. It looks where the engines put
// them by default, with and without systemd.
func find(id string) []string {
	roots := []string{cgroupRoot, cgroupRoot + "/memory", cgroupRoot + "/pids"}
	for _, root := range roots {
		for _, pattern := range []string{
			"/docker/ID", "/system.slice/docker-ID.scope", "/user.slice/*/user@*/user.slice/docker-ID.scope",
			"/libpod_parent/libpod-ID", "/machine.slice/libpod-ID.scope", "/user.slice/*/user@*/user.slice/libpod-ID.scope",
		} {
			if found, _ := filepath.Glob(root + strings.Replace(pattern, "ID", id, 1)); found != nil {
				name := strings.TrimPrefix(found[0], root)
				// crun puts the processes in a cgroup below the scope.
				return []string{roots[0] + name, roots[0] + name + "/container", roots[1] + name, roots[2] + name}
			}
		}
	}
	return nil
}

// openEvents returns files that become ready when a cgroup counts a hit, or one of its processes ends.
// That happens at the latest with the container, and makes up for cgroup v1's lack of memory.events.
func openEvents(cgroups []string) (events []unix.PollFd) {
	for _, dir := range cgroups {
		for _, name := range []string{"memory.events", "pids.events"} {
			if fd, err := unix.Open(filepath.Join(dir, name), unix.O_RDONLY|unix.O_CLOEXEC, 0); err == nil {
				_, _ = unix.Read(fd, make([]byte, 256)) // until it is read, it is ready
				events = append(events, unix.PollFd{Fd: int32(fd), Events: unix.POLLPRI})
			}
		}
		if fd, err := unix.PidfdOpen(int(counter(filepath.Join(dir, "cgroup.procs"), "")), 0); err == nil {
			events = append(events, unix.PollFd{Fd: int32(fd), Events: unix.POLLIN})
		}
	}
	return events
}
