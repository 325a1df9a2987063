package history

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"time"

	"github.com/imgtool/imgtool/internal/history/logfiles"
	"github.com/imgtool/imgtool/shim/audit"
)

// maxTallies bounds the runs whose sums are kept between calls.
const maxTallies = 256

// runningTally is a run's sum over the first entries of the index.
type runningTally struct {
	Tally
	since   time.Time
	entries int
}

// Records returns the newest matches, oldest first: all of them if the query has no limit. It
// passes over lines that hold no record.
func (l *Log) Records(q Query) (records []audit.Record, err error) {
	records = []audit.Record{}
	err = l.indexed(func(x *index) error {
		pick := x.picker(q)
		for _, p := range slices.Backward(x.parts) {
			for _, e := range slices.Backward(p.entries) {
				if !pick(e) {
					continue
				}
				if err := p.read(e, q, func(r audit.Record) { records = append(records, r) }); err != nil {
					return err
				}
				if q.Limit > 0 && len(records) == q.Limit {
					return nil
				}
			}
		}
		return nil
	})
	slices.Reverse(records)
	return records, err
}

// Summary says what a run has done since a time. Asked again with the same time, it reads only the
// records that are new.
func (l *Log) Summary(run string, since time.Time) (summary Summary, err error) {
	err = l.indexed(func(x *index) error {
		tally := x.tallies[run]
		if tally == nil || !tally.since.Equal(since) {
			if len(x.tallies) >= maxTallies {
				clear(x.tallies)
			}
			tally = &runningTally{since: since}
			x.tallies[run] = tally
		}
		q := Query{Run: run, Since: since}
		pick, done := x.picker(q), tally.entries
		for _, p := range x.parts {
			for _, e := range p.entries[min(done, len(p.entries)):] {
				if pick(e) {
					if err := p.read(e, q, tally.Add); err != nil {
						return err
					}
				}
				tally.entries++
			}
			done = max(0, done-len(p.entries))
		}
		summary = tally.Summary()
		return nil
	})
	summary.Run = run
	return summary, err
}

// indexed works on an index that is up to date, with its files open.
func (l *Log) indexed(work func(*index) error) error {
	x := &l.index
	x.mu.Lock()
	defer x.mu.Unlock()
	files, err := logfiles.Open(l.path)
	if errors.Is(err, fs.ErrNotExist) {
		files, err = &logfiles.Set{}, nil
	}
	if err == nil {
		defer files.Close()
		if err = x.update(files.All()); err == nil {
			err = work(x)
		}
	}
	if err != nil {
		return fmt.Errorf("reading the audit log: %w", err)
	}
	return nil
}

// picker returns a test of whether an entry's record is worth reading.
func (x *index) picker(q Query) func(entry) bool {
	wanted := make([]bool, len(x.classes))
	byClass := Query{Run: q.Run, Kinds: q.Kinds, Outcomes: q.Outcomes}
	for i, c := range x.classes {
		wanted[i] = byClass.Matches(audit.Record{Run: c.Run, Kind: c.Kind, Outcome: c.Outcome})
	}
	return func(e entry) bool { return wanted[e.class] && q.spans(e.seq, time.Unix(0, e.at)) }
}

// read passes on an entry's record, unless it was damaged or no longer matches.
func (p *part) read(e entry, q Query, use func(audit.Record)) error {
	line := make([]byte, e.size)
	if _, err := p.file.ReadAt(line, e.offset); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	var record audit.Record
	if json.Unmarshal(line, &record) == nil && q.Matches(record) {
		use(record)
	}
	return nil
}
