package history

import (
	"slices"
	"time"

	"github.com/imgtool/imgtool/shim/audit"
)

// Query picks records. A field that is left empty picks all.
type Query struct {
	Run string
	// Since and Until include their own instant.
	Since, Until time.Time
	Kinds        []audit.Kind
	Outcomes     []audit.Outcome
	// Before and After are records' numbers, and exclude those records.
	Before, After uint64
	Limit         int
}

// Matches reports whether the query picks a record, whatever its limit.
func (q Query) Matches(r audit.Record) bool {
	return (q.Run == "" || r.Run == q.Run) &&
		(len(q.Kinds) == 0 || slices.Contains(q.Kinds, r.Kind)) &&
		(len(q.Outcomes) == 0 || slices.Contains(q.Outcomes, r.Outcome)) &&
		q.spans(r.Seq, timeOf(r))
}

func (q Query) spans(seq uint64, at time.Time) bool {
	return (q.Before == 0 || seq < q.Before) && (q.After == 0 || seq > q.After) &&
		(q.Since.IsZero() || !at.Before(q.Since)) && (q.Until.IsZero() || !at.After(q.Until))
}

// timeOf returns when a record's event happened.
func timeOf(r audit.Record) time.Time {
	if r.Occurred.IsZero() {
		return r.TS
	}
	return r.Occurred
}
