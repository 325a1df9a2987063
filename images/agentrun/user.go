package agentrun

import (
	"archive/tar"
	"context"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/imgtool/imgtool/internal/features"
	"github.com/imgtool/imgtool/layers"
)

// nameUsers adds to /etc/passwd the users whom the image wasn't made for, but whom the command may run
// as. Without an entry ssh refuses to start, and Podman makes the working folder the user's home.
func (s *session) nameUsers(ctx context.Context) error {
	known, _, _ := s.baked.Launch.IDs()
	uid, gid, _ := s.file.Launch.IDs()
	users := map[int]int{uid: gid}
	if s.clone != nil || s.options.Named != nil && s.shares.workspace == "" {
		users[os.Geteuid()] = os.Getegid()
	} else if info, err := os.Stat(s.shares.workspace); err == nil {
		owner := info.Sys().(*syscall.Stat_t)
		users[int(owner.Uid)] = int(owner.Gid)
	}
	delete(users, 0)
	delete(users, known)
	if len(users) == 0 {
		return nil
	}
	files, err := s.files(ctx)
	if err != nil {
		return err
	}
	passwd := ""
	if file := files.Resolve("/etc/passwd").File; file != nil {
		if passwd, err = files.Contents(ctx, file); err != nil {
			return fmt.Errorf("reading the image's /etc/passwd: %w", err)
		}
	}
	// An earlier gate makes no home of a given name, but replaces one that can't be made.
	homes := "/nonexistent"
	if slices.Contains(s.offered, features.Home) {
		homes = "/tmp"
	}
	// The first entry for an ID counts, so the image's own come first.
	for _, uid := range slices.Sorted(maps.Keys(users)) {
		passwd = strings.TrimRight(passwd, "\n") + fmt.Sprintf("\nuser%d:x:%[1]d:%d::%s/user%[1]d:/bin/sh\n", uid, users[uid], homes)
	}
	return s.texts.mount("/etc/passwd", []byte(passwd))
}

// ownParents gives the command the folders that the image lacks above the user's mounts. An engine
// would make them as root.
func (s *session) ownParents(ctx context.Context) error {
	uid, gid, _ := s.file.Launch.IDs()
	folders, isNeeded := map[string]tar.Header{}, false
	for _, mount := range s.shared {
		if mount.Own || path.Dir(mount.Target) == "/" || parentMount(s.shared, mount.Target).Source != "" {
			continue
		}
		files, err := s.files(ctx)
		if err != nil {
			return err
		}
		// The folders that exist get entries too, or Docker would reset their owner and mode.
		for name := files.Resolve(path.Dir(mount.Target)).End; name != "/" && !isKernelFolder(name); name = path.Dir(name) {
			header := tar.Header{Typeflag: tar.TypeDir, Name: name[1:] + "/", Mode: 0o755, Uid: uid, Gid: gid}
			if f := files.Resolve(name).File; f == nil {
				isNeeded = true
			} else if f.Mode.IsDir() {
				header.Mode, header.Uid, header.Gid = f.UnixMode(), int(f.UID), int(f.GID)
			} else {
				return fmt.Errorf("a mount at %q lies below the image's file %s; choose another target", mount.Target, name)
			}
			folders[name] = header
		}
	}
	if !isNeeded {
		return nil
	}
	var entries []layers.Entry
	for _, name := range slices.Sorted(maps.Keys(folders)) {
		entries = append(entries, layers.Entry{Header: folders[name]})
	}
	var err error
	s.launch.ScratchLayer, err = layers.FromEntries(entries)
	return err
}

// isKernelFolder reports whether an engine covers the path with a file system of its own.
func isKernelFolder(name string) bool {
	first, _, _ := strings.Cut(name[1:], "/")
	return first == "dev" || first == "sys"
}
