package engine

import (
	"cmp"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strconv"

	"github.com/moby/profiles/seccomp"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/imgtool/imgtool/images/engine/internal/owner"
)

// mountMapped mounts each source with its owner mapped to uid and gid. The mount lies in /run, not in
// TMPDIR, where a clean-up by rm -r would delete source's files.
func mountMapped(j *journal, name string, sources []string, uid, gid uint32) (*mappedMount, error) {
	if os.Geteuid() != 0 {
		return nil, errors.New("that takes root")
	}
	dir := filepath.Join("/run", name)
	v := &mappedMount{source: sources[0], views: map[string]string{}, path: filepath.Join(dir, "view"), profile: filepath.Join(dir, "seccomp.json")}
	profile, err := seccomp.GetDefaultProfile(&specs.Spec{Process: &specs.Process{Capabilities: &specs.LinuxCapabilities{}}})
	if err != nil {
		return nil, err
	}
	owner.ForbidSetuid(profile)
	text, err := json.Marshal(profile)
	if err != nil {
		return nil, err
	}
	if v.removal, err = j.runLater([]string{"/bin/sh", "-c", `umount --lazy "$0"; rmdir "$0"`, dir}); err != nil {
		return nil, err
	}
	err = os.Mkdir(dir, 0o700)
	if err == nil {
		// A daemon that doesn't see this machine's mounts then finds no folder, rather than an
		// empty one.
		err = unix.Mount("tmpfs", dir, "tmpfs", 0, "mode=700")
	}
	if err == nil {
		err = errors.Join(os.WriteFile(v.profile, text, 0o600), os.Mkdir(v.path, 0o700))
	}
	for i := 0; err == nil && i < len(sources); i++ {
		view := filepath.Join(v.path, strconv.Itoa(i))
		v.views[sources[i]], err = view, cmp.Or(os.Mkdir(view, 0o700), owner.Map(sources[i], view, uid, gid))
	}
	if err != nil {
		_ = v.removal.run() // there may be nothing to remove
		return nil, err
	}
	return v, nil
}
