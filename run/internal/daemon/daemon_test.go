package daemon

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/internal/history"
	"github.com/imgtool/imgtool/run/internal/api"
	"github.com/imgtool/imgtool/run/internal/state"
	"github.com/imgtool/imgtool/shim/audit"
)

func TestStoredRunsOpenWholeOrStayUntouched(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	sample, err := os.ReadFile("testdata/run-v1.json")
	require.NoError(t, err)
	signed, err := os.ReadFile("testdata/run-v2.json")
	require.NoError(t, err)
	stored := map[string]string{"fix": string(sample), "signed": string(signed), "later": strings.Replace(string(sample), "1", "3", 1), "damaged": "{"}
	for name, text := range stored {
		folder, _ := state.Run(name)
		require.NoError(t, os.MkdirAll(string(folder), 0o700))
		require.NoError(t, os.WriteFile(folder.Path(state.Record), []byte(text), 0o600))
	}
	runs, err := loadRuns()
	require.NoError(t, err)
	assert.Contains(t, runs["later"].Problem, "upgrade imgtool")
	for name, text := range stored {
		assert.Equal(t, name == "fix" || name == "signed", runs[name].save() == nil)
		now, err := os.ReadFile(runs[name].folder.Path(state.Record))
		require.NoError(t, err)
		assert.Equal(t, text, string(now))
	}
}

func TestASpooledEndDoesNotEndALaterRunOfItsName(t *testing.T) {
	later := &run{folder: state.Folder(t.TempDir())}
	later.Created = time.Now()
	d := &Daemon{log: history.Open(t.TempDir() + "/audit.jsonl"), runs: map[string]*run{"a": later}, changed: make(chan struct{})}
	end := audit.Record{Run: "a", Kind: audit.End, ExitCode: new(3), Occurred: later.Created.Add(-time.Second)}
	require.NoError(t, d.record(end))
	assert.Nil(t, later.ExitCode)

	end.Occurred = later.Created.Add(time.Second)
	require.NoError(t, d.record(end))
	assert.Equal(t, new(3), later.ExitCode)
}

func TestAFloodOfHostsKeepsTheRequestThatWasAskedFor(t *testing.T) {
	r := &run{Run: api.Run{Status: api.Status{State: api.Running}}}
	refuse := func(target string) {
		r.apply(audit.Record{Kind: audit.Connect, Outcome: audit.Refused, Rule: "egress-unlisted", Target: target,
			Allow: fmt.Sprintf("egress: {allow: [%q]}", target)}, time.Now())
	}
	refuse("example.com:443")
	r.apply(audit.Record{Kind: audit.Ask, Target: "example.com:443", Detail: "for the docs"}, time.Now())
	for i := range 3 * maxRequests {
		refuse(fmt.Sprintf("host%d.example.com:443", i))
	}
	require.Len(t, r.Requests, maxRequests)
	first := r.Requests[0]
	assert.Equal(t, []any{"example.com:443", "for the docs", 2, false}, []any{first.Target, first.Reason, first.Count, first.Private})

	r.Policy = t.TempDir() + "/policy.yaml"
	require.NoError(t, os.WriteFile(r.Policy, []byte("egress: {allow: [example.com:443]}"), 0o600))
	r.apply(audit.Record{Kind: audit.Policy, Outcome: audit.Accepted}, time.Now())
	assert.Equal(t, maxRequests-1, r.Waiting, "an edit of the policy has answered it")
	r.Answers = map[string]bool{"example.com:443": true}
	refuse("example.com:443")
	assert.Equal(t, maxRequests-1, r.Waiting, "a refusal that the answer has overtaken")
}
