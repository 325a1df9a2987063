package run

import (
	"context"
	"errors"
	"fmt"
	"os"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/imgtool/imgtool/images/agentrun"
	"github.com/imgtool/imgtool/images/engine"
	"github.com/imgtool/imgtool/internal/history"
	"github.com/imgtool/imgtool/run/internal/api"
	"github.com/imgtool/imgtool/run/internal/state"
	"github.com/imgtool/imgtool/shim/policy"
)

// Remove deletes a run with its home and its workspace, but no folder of the user's. Without force it
// refuses a run that has not ended, or whose repositories hold work that exists nowhere else. To look, it
// changes to the folder in which the run was made.
func (d *Daemon) Remove(ctx context.Context, name string, force bool) error {
	r, folder, err := d.find(ctx, name)
	if err != nil {
		return err
	}
	if r.State != api.Exited && !force {
		return fmt.Errorf("the run %q is %s; stop it first, or pass --force", name, r.State)
	}
	if err := d.Stop(ctx, name, 0); err != nil {
		return err
	}
	lock, err := folder.Lock()
	if errors.Is(err, state.ErrLocked) {
		return fmt.Errorf("another command is starting or removing the run %q", name)
	} else if err != nil {
		return err
	}
	defer lock.Close()
	if _, err := os.Stat(folder.Path(state.Volumes)); err == nil && !force {
		switch unsaved, err := d.unsavedWork(ctx, r, folder); {
		case err != nil:
			return fmt.Errorf("the run %q is kept, since the search for unpushed work failed: %w; --force removes it all the same", name, err)
		case unsaved != "":
			return fmt.Errorf("the run %q has %s; go on with imgtool start -a %[1]s, or drop that work with --force", name, unsaved)
		}
	}
	return d.call(ctx, "DELETE", name, "", nil, nil)
}

func (d *Daemon) unsavedWork(ctx context.Context, r api.Run, folder state.Folder) (unsaved string, err error) {
	var summary history.Summary
	if err := d.call(ctx, "GET", r.Name, "/summary", nil, &summary); err != nil {
		return "", err
	}
	var pushed []string
	for _, push := range summary.Pushes {
		pushed = append(pushed, push.Commit)
	}
	if err := enterFolderOf(r, folder); err != nil {
		return "", err
	}
	_, isBuiltIn := builtIn(r.Spec.Image)
	err = withImage(ctx, r.Spec.Engine, optionsOf(r.Spec), isBuiltIn, func(eng engine.Engine, img v1.Image, _ policy.Policy) error {
		unsaved, err = agentrun.UnsavedWork(ctx, eng, img, folder.Path(state.Volumes), pushed)
		return err
	})
	return unsaved, err
}
