package engine

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/imgtool/imgtool/internal/cache"
)

const podmanNotes cache.Notes = "podman-info"

var podmanVariable = regexp.MustCompile(`^(_?CONTAINER|PODMAN|STORAGE_|XDG_(CONFIG|DATA|RUNTIME)|DBUS_SESSION|HOME=|PATH=)`)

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
	variables := slices.DeleteFunc(os.Environ(), func(entry string) bool { return !podmanVariable.MatchString(entry) })
	slices.Sort(variables)
	setup = fmt.Sprintf("%s %d %q %q %q", time.Now().Format(time.DateOnly), os.Geteuid(), boot, cgroup, variables)

	files := []string{program, os.Getenv("CONTAINERS_CONF"), os.Getenv("CONTAINERS_CONF_OVERRIDE"), os.Getenv("CONTAINERS_STORAGE_CONF")}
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
