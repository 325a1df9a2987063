package harden

import (
	"context"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/imgtool/imgtool/internal/paths"
	"github.com/imgtool/imgtool/layers/tree"
	"github.com/imgtool/imgtool/shim/gate"
)

// maxCopy bounds the files of one folder that change their owner. A layer can do that only by
// holding them again.
const maxCopy = 128 << 20

var (
	// systemFolder matches those whose contents are never given away.
	systemFolder = regexp.MustCompile(`^(/usr(/local)?|/var|/home|(/usr(/local)?)?/(s?bin|lib[^/]*|etc)(/.*)?)$`)
	// standardFolders are those at the top of any system.
	standardFolders = strings.Fields("bin boot dev etc home lib lib32 lib64 libx32 media mnt nix opt proc root run sandbox sbin srv sys tmp usr var")
	namesFolder     = regexp.MustCompile(`(DIR|HOME|CACHE|PATH)$`)
)

func (j *job) workDir() string { return path.Join("/", j.config.WorkingDir) }

// giveDeclaredFolders lets a user that is new to the image write where the image expects to, and
// reach its programs.
func (j *job) giveDeclaredFolders(ctx context.Context) error {
	for _, name := range slices.Concat(strings.Split(j.env("PATH"), ":"), j.config.Entrypoint, j.config.Cmd) {
		if route := j.tree.Resolve(name); path.IsAbs(name) && route.File != nil {
			j.openWayTo(name, append(route.Steps, route.File))
		}
	}
	if workDir := j.workDir(); workDir != "/" {
		if err := j.give(ctx, "working folder", workDir); err != nil {
			return err
		}
	}
	for _, volume := range slices.Sorted(maps.Keys(j.config.Volumes)) {
		if err := j.give(ctx, "volume", path.Join("/", volume)); err != nil {
			return err
		}
	}
	return nil
}

// openWayTo lets the user pass through folders such as /root, without listing them.
func (j *job) openWayTo(name string, way []*tree.File) {
	for _, f := range way {
		if !f.Mode.IsDir() || f.Path == "/" || slices.Contains(gateFolders, f.Path) || j.has(f, tree.Run) {
			continue
		}
		j.patch.folder(f.Path, f.UnixMode()|0o011, f.UID, f.GID)
		j.note("every user may now enter %s, which is on the way to %s", f.Path, name)
	}
}

// has is tree.User.Has for a file as the patch leaves it.
func (j *job) has(f *tree.File, want fs.FileMode) bool {
	if e, patched := j.patch.entries[f.Path]; patched {
		f = &tree.File{Access: tree.Access{Mode: e.FileInfo().Mode(), UID: uint32(e.Uid), GID: uint32(e.Gid)}}
	}
	return j.user.Has(f, want)
}

// ensureWritable makes a folder that the user can write, or makes the user the owner of the one
// that is there. It tells whether the user may have what is in it, too.
func (j *job) ensureWritable(role, name string) bool {
	route := j.tree.Resolve(name)
	contains := func(file string) bool { return paths.Below(file, route.End) }
	switch f := route.File; {
	case f != nil && !f.Mode.IsDir(),
		f == nil && slices.ContainsFunc(route.Steps, func(f *tree.File) bool { return f.Path == route.End || f.Mode.IsRegular() }):
		j.note("the %s %s is not a folder, and stays as it is", role, name)
		return false
	case contains(gate.Shim) || contains(gate.Profile) || contains(gate.PolicyFile) || contains(j.tree.Resolve(j.policy.Git.Real).End):
		j.note("the %s %s holds the gate or git, so the user is not given it", role, name)
		return false
	case f == nil && j.patch.entries[route.End].Uid != int(j.user.UID) || f != nil && !j.has(f, tree.Write|tree.Run):
		j.patch.folder(route.End, 0o755, j.user.UID, j.user.GID)
		j.note("gave user %s the %s %s", j.user, role, name)
	}
	j.openWayTo(name, route.Steps)
	return route.File != nil && route.File.Mode&fs.ModeSticky == 0 && !systemFolder.MatchString(route.End)
}

// give makes the user the owner of a folder and all that is in it, as chown -R does.
func (j *job) give(ctx context.Context, role, name string) error {
	if !j.ensureWritable(role, name) {
		return nil
	}
	var files []*tree.File
	var size int64
	for left := []*tree.File{j.tree.Resolve(name).File}; len(left) > 0; left = left[1:] {
		f := left[0]
		_, patched := j.patch.entries[f.Path]
		if !f.Mode.IsDir() {
			if f.Mode.IsRegular() && f.UID != j.user.UID && !patched && !f.Capabilities {
				files, size = append(files, f), size+f.Size
			}
			continue
		}
		if f.UID != j.user.UID {
			j.patch.folder(f.Path, f.UnixMode()|0o700, j.user.UID, j.user.GID)
		}
		for _, child := range j.tree.Names(f.Path) {
			child = path.Join(f.Path, child)
			if route := j.tree.Resolve(child); route.File != nil && route.End == child && route.Dispute == nil {
				left = append(left, route.File)
			}
		}
	}
	switch {
	case size > maxCopy:
		j.note("the user can replace the files in %s, but can't write to them: their %d MiB are too much to copy; "+
			"add them to the image with COPY --chown=%s", name, size>>20, j.user)
		return nil
	case len(files) > 0:
		j.note("gave user %s the files in %s (%d)", j.user, name, len(files))
	}
	return j.tree.ReadFiles(ctx, files, func(f *tree.File, contents []byte, modified time.Time) {
		j.patch.fileAt(tree.Access{Mode: f.Mode.Perm(), UID: j.user.UID, GID: j.user.GID}, f.Path, contents, modified)
	})
}

// reportUnwritable names the folders that the image seems to use and the user can't write. For the
// image's own user that is only the working folder, since nothing else has changed for it.
func (j *job) reportUnwritable(newUser bool) {
	folders := []string{j.workDir()}
	if newUser {
		for _, name := range j.tree.Names("/") {
			if !slices.Contains(standardFolders, name) && j.tree.Resolve("/"+name).End == "/"+name {
				folders = append(folders, "/"+name)
			}
		}
		for _, entry := range j.config.Env {
			name, value, _ := strings.Cut(entry, "=")
			if path.IsAbs(value) && !strings.Contains(value, ":") && name != "PATH" && namesFolder.MatchString(name) {
				folders = append(folders, path.Clean(value))
			}
		}
	}
	folders = slices.DeleteFunc(folders, func(name string) bool { return name == "/" || j.canWrite(name) })
	if folders = slices.Compact(slices.Sorted(slices.Values(folders))); len(folders) > 0 {
		j.note("user %s can't write %s; if the image needs to, name the folder in imgtool harden --chown, or chown it in the Dockerfile",
			j.user, strings.Join(folders[:min(len(folders), 20)], ", "))
	}
}

// canWrite tells whether the user can write a folder, or make it. A file is no folder's concern.
func (j *job) canWrite(name string) bool {
	route := j.tree.Resolve(name)
	if route.File != nil {
		return !route.File.Mode.IsDir() || j.has(route.File, tree.Write|tree.Run)
	}
	for folder := route.End; folder != "/"; folder = path.Dir(folder) {
		if e, patched := j.patch.entries[folder]; patched && e.Uid == int(j.user.UID) {
			return true
		}
	}
	return j.has(route.Steps[len(route.Steps)-1], tree.Write|tree.Run)
}
