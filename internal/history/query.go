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
	at := timeOf(r)
	return (q.Run == "" || r.Run == q.Run) &&
		(q.Since.IsZero() || !at.Before(q.Since)) && (q.Until.IsZero() || !at.After(q.Until)) &&
		(len(q.Kinds) == 0 || slices.Contains(q.Kinds, r.Kind)) &&
		(len(q.Outcomes) == 0 || slices.Contains(q.Outcomes, r.Outcome)) &&
		(q.Before == 0 || r.Seq < q.Before) && (q.After == 0 || r.Seq > q.After)
}

// timeOf returns when a record's event happened.
func timeOf(r audit.Record) time.Time {
	if r.Occurred.IsZero() {
		return r.TS
	}
	return r.Occurred
}
