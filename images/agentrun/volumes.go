package agentrun

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/imgtool/imgtool/images/agentrun/internal/clone"
	"github.com/imgtool/imgtool/images/engine"
	"github.com/imgtool/imgtool/internal/paths"
	"github.com/imgtool/imgtool/internal/userdirs"
	"github.com/imgtool/imgtool/layers/tree"
)

// A volume is a folder of a named run's container that lasts from one start to the next. It lies in
// named.Run.Volumes, under its escaped path in the container. It gets that name only once it is filled.
const unfilledVolume = "unfilled"

func (s *session) volumeOf(target string) string {
	return filepath.Join(s.options.Named.Volumes, url.PathEscape(target))
}

// planVolumes adds a volume for the home, the workspaces and the folder that the command starts in,
// wherever the command could otherwise write to the image.
func (s *session) planVolumes(ctx context.Context, config v1.Config) error {
	files, err := s.files(ctx)
	if err != nil {
		return err
	}
	user, err := files.User(ctx, s.baked.Launch.User)
	if err != nil {
		return err
	}
	canWrite := func(folder string) bool {
		route := files.Resolve(folder)
		return path.IsAbs(folder) && reservedPlace(route.End) == "" &&
			(route.File == nil || route.File.Mode.IsDir() && user.Has(route.File, tree.Write))
	}
	home := user.Home
	for _, entry := range slices.Concat(config.Env, s.env) {
		if value, found := strings.CutPrefix(entry, "HOME="); found {
			home = value
		}
	}
	if !canWrite(home) {
		home = "/home/" + s.name
	}
	// Under the IDs of a workspace's owner, the engine would choose another.
	s.launch.Env = append(s.launch.Env, "HOME="+home)
	for _, folder := range slices.Sorted(slices.Values([]string{home, s.workspaces(), s.workspace})) {
		target := files.Resolve(folder).End
		if canWrite(folder) && !slices.ContainsFunc(s.shared, func(m engine.Mount) bool { return paths.Within(target, m.Target) }) {
			s.volumes = append(s.volumes, engine.Mount{Source: s.volumeOf(target), Target: target, Own: true})
			s.shared = append(s.shared, s.volumes[len(s.volumes)-1])
		}
	}
	return nil
}

// fillVolumes makes the missing volumes, each with a copy of what the image has there.
func (s *session) fillVolumes(ctx context.Context) error {
	const scratchTarget = "/.volume"
	for _, volume := range s.volumes {
		err := s.makeVolume(volume.Source, func(folder string) error {
			if len(s.tree.Names(volume.Target)) == 0 {
				return nil
			}
			launch := s.ownLaunch("cp", "-RPp", volume.Target+"/.", scratchTarget)
			launch.WorkDir, launch.Mounts = "/", append(launch.Mounts, engine.Mount{Source: folder, Target: scratchTarget, Own: true})
			if _, err := outputOf(launch, func(l engine.Launch) (int, error) { return s.prepared.Run(ctx, l) }); err != nil && ctx.Err() == nil {
				s.warn(fmt.Sprintf("the run lacks some of the image's files in %s: %v", volume.Target, err))
			}
			return ctx.Err()
		})
		if err != nil {
			return fmt.Errorf("making the run's %s: %w", volume.Target, err)
		}
	}
	return nil
}

// makeVolume has fill fill a volume, unless it exists.
func (s *session) makeVolume(volume string, fill func(folder string) error) error {
	if _, err := os.Lstat(volume); err == nil {
		return nil
	}
	folder := filepath.Join(s.options.Named.Volumes, unfilledVolume)
	err := cmp.Or(userdirs.RemoveAll(folder), os.MkdirAll(folder, 0o700))
	// The engines need one owner for all that the command owns.
	if info, statErr := os.Stat(s.shares.workspace); statErr == nil {
		if owner := info.Sys().(*syscall.Stat_t); int(owner.Uid) != os.Geteuid() {
			err = cmp.Or(err, os.Chown(folder, int(owner.Uid), int(owner.Gid)))
		}
	} else if uid, gid, _ := s.file.Launch.IDs(); os.Geteuid() == 0 {
		err = cmp.Or(err, os.Chown(folder, uid, gid))
	}
	if err != nil {
		return err
	}
	if err := fill(folder); err != nil {
		return err
	}
	return os.Rename(folder, volume)
}

// UnsavedWork searches a named run's volumes in a container of a verified image. It returns, in words,
// the commits and changes that exist only there, or "" if there are none.
func UnsavedWork(ctx context.Context, eng engine.Engine, img v1.Image, volumes string, pushed []string) (string, error) {
	entries, err := os.ReadDir(volumes)
	if err != nil {
		return "", err
	}
	var mounts []engine.Mount
	var folders []string
	for _, entry := range entries {
		target, _ := url.PathUnescape(entry.Name())
		if !path.IsAbs(target) {
			continue
		}
		if parentMount(mounts, target).Source == "" {
			folders = append(folders, target)
		}
		mounts = append(mounts, engine.Mount{Source: filepath.Join(volumes, entry.Name()), Target: target, Own: true})
	}
	if mounts == nil {
		return "", nil
	}
	prepared, err := eng.Prepare(ctx, img)
	if err != nil {
		return "", err
	}
	defer prepared.Close()
	launch := gateLaunch(clone.SurveyCommand(pushed, folders...))
	launch.WorkDir, launch.Mounts, launch.Limits.Defaults = "/", mounts, true
	work, _, err := survey(ctx, prepared, launch)
	return work, err
}
