package daemon

import (
	"cmp"
	"log"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/imgtool/imgtool/internal/history"
	"github.com/imgtool/imgtool/run/internal/api"
	"github.com/imgtool/imgtool/run/internal/spool"
	"github.com/imgtool/imgtool/shim/audit"
)

// record appends a run's record to the log, and lets it change the run.
func (d *Daemon) record(record audit.Record) error {
	err := d.log.Append(record)
	r, at := d.runs[record.Run], cmp.Or(record.Occurred, time.Now().UTC())
	// A spooled record may be of a run that has been removed.
	if r == nil || at.Before(r.Created) {
		return err
	}
	if err != nil {
		if record.Kind == audit.End && record.Occurred.IsZero() {
			r.unspooledEnd = &record // on a full disk, the supervisor can't spool it either
		}
		return err
	}
	if r.apply(record, at) {
		report(r.save())
	}
	if record.Kind == audit.Launch && len(r.Answers) > 0 {
		go func() { _ = d.passAnswers(r.Name) }() // some may have come while it started
	}
	d.announce()
	return nil
}

// apply reports whether the change is worth storing.
func (r *run) apply(record audit.Record, at time.Time) bool {
	switch {
	case record.Kind == audit.Launch && record.Outcome == audit.Allowed && !record.Inside:
		r.State, r.Started, r.Digest, r.Workspace = api.Running, at, record.Digest, record.Workspace
	case record.Kind == audit.End:
		r.ExitCode, r.Ended, r.Problem = record.ExitCode, at, record.Detail
	case record.Kind == audit.Policy && record.Outcome == audit.Failed:
		r.Problem = "an edit of the policy has an error: " + record.Detail
	case record.Kind == audit.Policy:
		r.Problem = ""
		r.dropAllowedRequests()
	default:
		return r.State != api.Exited && r.noteRequest(record, at)
	}
	return true
}

// refresh notices which of the runs have ended, and takes in the spooled records.
func (d *Daemon) refresh(runs ...*run) {
	for _, r := range runs {
		if r.State != api.Exited && !r.folder.IsLocked() {
			d.finish(r)
		}
	}
	d.drain()
}

func (d *Daemon) refreshAll() { d.refresh(slices.Collect(maps.Values(d.runs))...) }

// finish marks a run as ended, once its supervisor has gone. One that was killed has left no record of
// its end.
func (d *Daemon) finish(r *run) {
	if r.State == api.Exited {
		return
	}
	d.drain()
	// The log may be unable to take the end yet.
	for _, record := range spool.Read() {
		if record.Run == r.Name && record.Kind == audit.End {
			r.apply(record, record.Occurred)
		}
	}
	if r.State == api.Running && r.Ended.IsZero() {
		end := *cmp.Or(r.unspooledEnd, &audit.Record{
			Run: r.Name, Kind: audit.End, Outcome: audit.Unknown, Detail: "the run's supervisor was killed, or the machine went down",
		})
		end.Occurred = time.Now().UTC()
		r.apply(end, end.Occurred)
		if spool.Write(end) != nil {
			d.unspooled = append(d.unspooled, end)
		}
	}
	r.State, r.Requests, r.Waiting, r.unspooledEnd = api.Exited, nil, 0, nil
	report(r.save())
	d.announce()
}

// drain records what waits. A kill between the two steps repeats a record, where the other order would
// lose it.
func (d *Daemon) drain() {
	for path, record := range spool.Read() {
		if d.record(record) != nil || os.Remove(path) != nil {
			return
		}
	}
	d.unspooled = slices.DeleteFunc(d.unspooled, func(record audit.Record) bool { return d.record(record) == nil })
}

// report logs an error that no client waits for.
func report(err error) {
	if err != nil {
		log.Print(err)
	}
}

// Summary sums up what a run has done, without what an earlier run of its name did.
func (d *Daemon) Summary(name string) (history.Summary, error) {
	r, err := d.Find(name)
	if err != nil {
		return history.Summary{}, err
	}
	return d.log.Summary(name, r.Created)
}
