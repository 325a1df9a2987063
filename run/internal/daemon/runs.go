package daemon

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/imgtool/imgtool/internal/userdirs"
	"github.com/imgtool/imgtool/run/internal/api"
	"github.com/imgtool/imgtool/run/internal/state"
)

// Overview lists the runs, the newest first, and their requests.
func (d *Daemon) Overview() api.Overview {
	all := api.Overview{Runs: []api.Status{}, Requests: []api.Request{}, Log: d.log.Health()}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.refreshAll()
	newestFirst := func(a, b *run) int { return cmp.Or(b.Created.Compare(a.Created), cmp.Compare(a.Name, b.Name)) }
	for _, r := range slices.SortedFunc(maps.Values(d.runs), newestFirst) {
		all.Runs, all.Requests = append(all.Runs, r.Status), append(all.Requests, r.Requests...)
	}
	return all
}

// Find returns a copy of a run.
func (d *Daemon) Find(name string) (found api.Run, err error) {
	err = d.with(name, func(r *run) error {
		found = r.copy()
		return nil
	})
	return found, err
}

func (r *run) copy() api.Run {
	c := r.Run
	c.Answers, c.Requests = maps.Clone(r.Answers), slices.Clone(r.Requests)
	return c
}

// with calls use with the run as it is now, and the daemon locked.
func (d *Daemon) with(name string, use func(*run) error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	r := d.runs[name]
	if r == nil {
		return fmt.Errorf("there is no run %q; imgtool ps -a lists them", name)
	}
	d.refresh(r)
	return use(r)
}

// admit lets a run start, whose folder the client has locked. created is zero for a new run, and else
// shows that the client means this one, and not an earlier one of the name.
func (d *Daemon) admit(name string, created time.Time, spec api.Spec) (api.Run, error) {
	folder, err := state.Run(name)
	if err != nil {
		return api.Run{}, err
	}
	limit, settings, err := maxRuns()
	if err == nil {
		err = d.log.Check()
	}
	if err != nil {
		return api.Run{}, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	r := d.runs[name]
	switch {
	case r == nil && created.IsZero():
		r = &run{Run: api.Run{Status: api.Status{Name: name, Created: time.Now().UTC()}}, folder: folder}
	case r == nil || !r.Created.Equal(created) || r.unreadable:
		return api.Run{}, api.NameTaken(name)
	default:
		d.finish(r) // the lock that hid its end is the client's
	}
	d.refreshAll()
	if d.active() >= limit {
		return api.Run{}, fmt.Errorf("the limit on active runs, %d, is reached; stop one, or raise max_runs in %s", limit, settings)
	}
	admitted := *r
	admitted.Version = spec.Version()
	admitted.Spec, admitted.Image, admitted.Engine, admitted.Policy = spec, spec.Image, spec.Engine, spec.Policy
	admitted.State, admitted.ExitCode, admitted.Ended, admitted.Problem = api.Starting, nil, time.Time{}, ""
	if err := admitted.save(); err != nil {
		return api.Run{}, err
	}
	d.runs[name] = &admitted
	d.announce()
	return admitted.copy(), nil
}

func (d *Daemon) active() (count int) {
	for _, r := range d.runs {
		if r.State != api.Exited {
			count++
		}
	}
	return count
}

// Stop gives a run's command SIGTERM, has it killed after the timeout, and returns once the run has ended.
func (d *Daemon) Stop(ctx context.Context, name string, timeout time.Duration) error {
	folder, _ := state.Run(name) // Find refuses a bad name
	// Cleaning up takes longer on a busy machine, but never this long.
	ctx, cancel := context.WithTimeout(ctx, timeout+2*time.Minute)
	defer cancel()
	for told := false; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		if r, err := d.Find(name); err != nil || r.State == api.Exited {
			return err
		}
		// The supervisor may not listen yet.
		told = told || api.Tell(ctx, folder, api.Order{Stop: &timeout}) == nil
	}
	return fmt.Errorf("the run %q has not ended; see %s", name, folder.Path(state.Errors))
}

// remove deletes a run, whose folder the client has locked, with all its files.
func (d *Daemon) remove(name string) error {
	var removed string
	err := d.with(name, func(r *run) error {
		d.finish(r)
		removed = filepath.Join(filepath.Dir(string(r.folder)), removedPrefix+rand.Text())
		if err := os.Rename(string(r.folder), removed); err != nil {
			return err
		}
		delete(d.runs, name)
		d.announce()
		return nil
	})
	if err != nil {
		return err
	}
	return userdirs.RemoveAll(removed)
}
