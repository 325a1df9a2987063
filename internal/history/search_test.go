package history

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/internal/history/logfiles"
	"github.com/imgtool/imgtool/shim/audit"
)

const repository = "https://git.example.com/acme/app.git"

var start = time.Date(2020, 1, 2, 0, 0, 0, 0, time.UTC)

// day's records happen one minute after another.
var day = func() []audit.Record {
	push := func(outcome audit.Outcome, ref, commit string) audit.Record {
		return audit.Record{Run: "a", Kind: audit.Push, Outcome: outcome, Target: repository, Refs: []audit.Ref{{Name: ref, New: commit}}}
	}
	pr := func(verb string) audit.Record {
		return audit.Record{Run: "a", Kind: audit.Forge, Outcome: audit.Accepted, Target: repository, Argv: []string{"pr", verb}, Detail: "https://git.example.com/pulls/7"}
	}
	records := []audit.Record{
		launch,
		{Run: `b"\`, Kind: audit.Denial, Outcome: audit.Refused, Argv: []string{"git", "\x1b[2J\u009b\u202e\n"}, Detail: `","run":"a","kind":"push"`},
		push(audit.Allowed, "refs/heads/wip", "c1"), push(audit.Accepted, "refs/heads/wip", "c1"),
		push(audit.Refused, "refs/heads/main", "c2"), push(audit.Unknown, "refs/heads/wip", "c3"),
		pr("create"), pr("edit"),
		{Run: "a", Kind: audit.Connect, Outcome: audit.Allowed, Target: "api.example.com:443"},
		{Run: "a", Kind: audit.Request, Outcome: audit.Allowed, Target: "GET https://api.example.com/v1"},
		{Run: "a", Kind: audit.Answer, Outcome: audit.Refused, Target: "example.net:443"},
		{Run: "a", Kind: audit.End, ExitCode: new(3)},
	}
	for i := range records {
		records[i].Occurred = minute(i)
	}
	return records
}()

func minute(n int) time.Time { return start.Add(time.Duration(n) * time.Minute) }

func minutes(t *testing.T, log *Log, q Query) (found []int) {
	t.Helper()
	records, err := log.Records(q)
	require.NoError(t, err)
	for _, record := range records {
		if record.Kind != audit.Rotate {
			found = append(found, int(record.Occurred.Sub(start).Minutes()))
		}
	}
	return found
}

func TestRecords(t *testing.T) {
	require.Empty(t, minutes(t, filled(t), Query{}))
	log := filled(t, day...)
	for _, c := range []struct {
		Query
		want []int
	}{
		{Query{Run: "a", Limit: 3}, []int{9, 10, 11}},
		{Query{Run: `b"\`}, []int{1}},
		{Query{Run: "c"}, nil},
		{Query{Kinds: []audit.Kind{audit.Push, audit.End}}, []int{2, 3, 4, 5, 11}},
		{Query{Outcomes: []audit.Outcome{audit.Refused}}, []int{1, 4, 10}},
		{Query{Since: minute(3), Until: minute(5)}, []int{3, 4, 5}},
		{Query{After: 1, Before: 4}, []int{1, 2}},
	} {
		require.Equal(t, c.want, minutes(t, log, c.Query), "%+v", c.Query)
	}
}

func TestRecordsFollowEditsOfABrokenLog(t *testing.T) {
	log := filled(t, day...)
	require.Len(t, minutes(t, log, Query{Run: "a"}), 11)
	oldest := logfiles.Rotated(log.path)[0]
	replace(t, oldest, `"run":"a"`, `"run":"c"`)
	require.Len(t, minutes(t, log, Query{Run: "a"}), 10)
	require.Error(t, log.Check())
	require.Equal(t, []int{0}, minutes(t, log, Query{Run: "c"}))
	replace(t, oldest, "\n", "\njunk\n"+strings.Repeat("x", maxLine+9)+"\n")
	require.Len(t, minutes(t, log, Query{}), len(day))
}

func TestSummary(t *testing.T) {
	log := filled(t, day...)
	summary, err := log.Summary("a", time.Time{})
	require.NoError(t, err)
	require.Equal(t, Summary{
		Run: "a", First: start, Last: minute(11), Records: 11, Launches: 1, ExitCode: new(3),
		Pushes:       []Push{{repository, "refs/heads/wip", "c1", minute(3)}},
		PullRequests: []PullRequest{{repository, "https://git.example.com/pulls/7", minute(6)}},
		Hosts:        []Host{{"api.example.com:443", 2}},
		Refusals:     []Refusal{{audit.Push, repository + " refs/heads/main", "", 1}},
	}, summary)

	require.NoError(t, log.Append(launch))
	summary, _ = log.Summary("a", time.Time{})
	require.Equal(t, 2, summary.Launches)
	require.Nil(t, summary.ExitCode)

	require.NoError(t, os.Remove(logfiles.Rotated(log.path)[0]))
	summary, _ = log.Summary("a", time.Time{})
	require.Equal(t, 1, summary.Launches)
	summary, _ = log.Summary("a", minute(11))
	require.Equal(t, 2, summary.Records)
}

func TestASummaryIsBounded(t *testing.T) {
	var tally Tally
	for i := range maxDistinct + 5 {
		tally.Add(audit.Record{Kind: audit.Connect, Outcome: audit.Refused, Target: fmt.Sprint(i)})
	}
	refusals := tally.Summary().Refusals
	require.Len(t, refusals, maxDistinct+1)
	require.Equal(t, Refusal{Target: others, Count: 5}, refusals[0])
}

func TestAReportShowsEveryBreakAndKeepsTextText(t *testing.T) {
	log := filled(t, day...)
	replace(t, logfiles.Rotated(log.path)[0], "allowed", "refused")
	for _, report := range []Report{{}, {JSON: true}, {Summary: true}, {Summary: true, JSON: true}} {
		report.Query.Run = `b"\`
		files, err := logfiles.Open(log.path)
		require.NoError(t, err)
		var out bytes.Buffer
		require.NoError(t, report.Write(&out, files))
		files.Close()
		require.Regexp(t, `^(BROKEN |\{"broken":true,"problem":")line 1 of audit.jsonl.upto-`, out.String())
		require.Regexp(t, `^[ -~\n]+$`, out.String())
		require.Contains(t, out.String(), `[2J\u009b\u202e`)
		require.Contains(t, out.String(), "2020-01-02T00:01:00Z")
		require.NotContains(t, out.String(), repository)
		for line := range bytes.Lines(out.Bytes()) {
			require.Equal(t, report.JSON, json.Valid(line), "%s", line)
		}
	}
}

func TestParseTime(t *testing.T) {
	now := time.Date(2026, 1, 2, 12, 0, 0, 0, time.FixedZone("", 3600))
	for text, want := range map[string]string{
		"1h30m": "2026-01-02T09:30:00Z", "2026-01-02": "2026-01-01T23:00:00Z", "2026-01-02Z": "2026-01-02T00:00:00Z",
		"2026-01-02T15:04": "2026-01-02T14:04:00Z", "2026-01-02T15:04:05.5-02:00": "2026-01-02T17:04:05.5Z",
		"1767366245.25": "2026-01-02T15:04:05.25Z", "0": "1970-01-01T00:00:00Z",
	} {
		at, err := ParseTime(text, now)
		require.NoError(t, err)
		require.Equal(t, want, at.UTC().Format(time.RFC3339Nano))
	}
	_, err := ParseTime("yesterday", now)
	require.ErrorContains(t, err, "is not a time")
}
