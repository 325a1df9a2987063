package engine

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/imgtool/imgtool/internal/cache"
)

const podmanNotes cache.Notes = "podman-info"

// isPodmanSetting reports whether a NAME=VALUE may change what Podman says of itself.
func isPodmanSetting(entry string) bool {
	prefixes := strings.Fields("CONTAINER _CONTAINER PODMAN STORAGE_ XDG_ DBUS_SESSION HOME= PATH=")
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(entry, prefix) })
}

// podmanInfo decodes what podman info says. That takes as long as a launch, so a local Podman's
// answer is kept until something changes that it depends on.
func (c *client) podmanInfo(ctx context.Context, info any, useNotes bool) (err error) {
	key, known := podmanSetup()
	useNotes = useNotes && known
	var answer []byte
	if !useNotes || !podmanNotes.Recall(key, &answer) {
		if answer, err = c.output(ctx, "info", "--format", "json"); err != nil {
			return err
		}
		var where struct {
			Host struct{ ServiceIsRemote bool }
		}
		if useNotes && json.Unmarshal(answer, &where) == nil && !where.Host.ServiceIsRemote {
			_ = podmanNotes.Remember(key, answer)
		}
	}
	return json.Unmarshal(answer, info)
}

// podmanSetup describes Podman's program, its settings, and this user's session. The date stands for
// whatever else may change.
func podmanSetup() (setup string, known bool) {
	program, err := exec.LookPath("podman")
	boot, bootErr := os.ReadFile("/proc/sys/kernel/random/boot_id")
	cgroup, _ := os.ReadFile("/proc/self/cgroup")
	variables := slices.DeleteFunc(os.Environ(), func(entry string) bool { return !isPodmanSetting(entry) })
	slices.Sort(variables)
	setup = fmt.Sprintf("%s %d %q %q %q", time.Now().Format(time.DateOnly), os.Geteuid(), boot, cgroup, variables)

	files := []string{program}
	for _, name := range []string{"CONTAINERS_CONF", "CONTAINERS_CONF_OVERRIDE", "CONTAINERS_STORAGE_CONF"} {
		files = append(files, os.Getenv(name))
	}
	own, _ := os.UserConfigDir()
	for _, dir := range []string{"/usr/share", "/etc", own} {
		for _, pattern := range []string{"*.conf", "*.json", "*.conf.d/*"} {
			found, _ := filepath.Glob(filepath.Join(dir, "containers", pattern))
			files = append(files, found...)
		}
	}
	for _, name := range files {
		if info, err := os.Stat(name); err == nil {
			setup += fmt.Sprintln(name, info.Size(), info.ModTime().UnixNano())
		}
	}
	return setup, err == nil && bootErr == nil
}
