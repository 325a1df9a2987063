package daemon

import (
	"cmp"
	"log"
	"os"
	"time"

	"github.com/imgtool/imgtool/internal/history"
	"github.com/imgtool/imgtool/run/internal/api"
	"github.com/imgtool/imgtool/run/internal/spool"
	"github.com/imgtool/imgtool/shim/audit"
)

// record appends a run's record to the log, and lets it change the run.
func (d *Daemon) record(r *run, record audit.Record) error {
	record.Run = r.Name
	if err := d.log.Append(record); err != nil {
		return err
	}
	if r.apply(record, cmp.Or(record.Occurred, time.Now().UTC())) {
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
		r.Problem = "the last good policy holds, since the edit has an error: " + record.Detail
	case record.Kind == audit.Policy:
		r.Problem = ""
	default:
		return r.State != api.Exited && r.noteRequest(record, at)
	}
	return true
}

func (d *Daemon) refreshAll() {
	for _, r := range d.runs {
		d.refresh(r)
	}
}

// refresh takes in a run's spooled records, and notices its end.
func (d *Daemon) refresh(r *run) {
	if r.State != api.Exited && !r.folder.IsLocked() {
		d.finish(r)
	} else {
		d.drain(r)
	}
}

// finish marks a run as ended, once its supervisor has gone. One that was killed has left no record of
// its end.
func (d *Daemon) finish(r *run) {
	if r.State == api.Exited {
		return
	}
	// The log may be unable to take the end yet.
	for _, record := range spool.Read(r.folder) {
		if record.Kind == audit.End {
			r.apply(record, record.Occurred)
		}
	}
	if r.State == api.Running && r.Ended.IsZero() {
		lost := audit.Record{Kind: audit.End, Outcome: audit.Unknown, Detail: "the run's supervisor was killed, or the machine went down"}
		r.apply(lost, time.Now().UTC())
		report(spool.Write(r.folder, lost))
	}
	r.State, r.Requests, r.Waiting = api.Exited, nil, 0
	report(r.save())
	d.announce()
	d.drain(r)
}

// drain records what the supervisor has spooled. A kill between the two steps repeats a record, where the
// other order would lose it.
func (d *Daemon) drain(r *run) {
	for path, record := range spool.Read(r.folder) {
		if d.record(r, record) != nil || os.Remove(path) != nil {
			return
		}
	}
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
