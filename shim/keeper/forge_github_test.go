package keeper

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/shim/audit"
	"github.com/imgtool/imgtool/shim/keeper/internal/forge/message"
)

const gitHubPull = `{"number": 7, "html_url": "https://h.example/7", "title": "T", "state": "open",
	"user": {"login": "agent"}, "body": "B", "draft": true, "merged": false,
	"head": {"ref": "wip/x", "sha": "abc1", "repo": {"id": 5}}, "base": {"ref": "trunk", "repo": {"id": 5}}}`

func startGitHub(t *testing.T) *forgeMock {
	t.Helper()
	return startForgeMock(t, "github", "/acme/app", "/api/v3", "/repos/acme/app", map[string]any{
		"GET ": `{"id": 5, "default_branch": "trunk"}`,
		"GET /pulls": `[{"number": 8, "head": {"ref": "wip/x", "repo": {"id": 6}}, "base": {"repo": {"id": 5}}},
			{"number": 7, "head": {"ref": "wip/x", "repo": {"id": 5}}, "base": {"repo": {"id": 5}}}]`,
		"POST /pulls": gitHubPull, "GET /pulls/7": gitHubPull, "PATCH /pulls/7": gitHubPull,
		"GET /pulls/7/reviews": `[{"id": 1, "user": {"login": "ann"}, "state": "CHANGES_REQUESTED",
			"submitted_at": "2026-01-01T00:00:00Z", "body": "No"}]`,
		"GET /pulls/7/comments": `[{"user": {"login": "ann"}, "created_at": "2026-01-01T00:00:00Z",
			"path": "a.go", "line": null, "original_line": 3, "body": "Here"}]`,
		"GET /issues/7": `{"number": 7, "html_url": "https://h.example/7", "title": "T", "state": "closed",
			"user": {"login": "bob"}, "body": null}`,
		"GET /issues/7/comments":  `[{"user": null, "created_at": "2026-01-02T00:00:00Z", "body": "Hi"}]`,
		"POST /issues/7/comments": `{"id": 1}`,
		"GET /commits/abc1/check-runs": `{"check_runs": [{"id": 99, "name": "scan", "status": "completed",
			"conclusion": "success", "html_url": "https://h.example/c", "output": {"title": "Clean"}}]}`,
		"GET /commits/abc1/status": `{"statuses": [{"context": "ci", "state": "success",
			"description": "Fine", "target_url": "https://h.example/s"}]}`,
		"GET /actions/runs": `{"workflow_runs": [{"id": 20}]}`,
		"GET /actions/runs/20/jobs": `{"jobs": [{"id": 21, "name": "unit", "conclusion": "failure"},
			{"id": 22, "name": "lint", "status": "completed", "conclusion": "success"}]}`,
	})
}

func TestEachCommandOnGitHub(t *testing.T) {
	m := startGitHub(t)
	assert.Equal(t, "https://h.example/7", m.exits(0, "pr", "create", "-t", "T", "-d"))
	m.exits(0, "pr", "edit", "-b", "")
	m.exits(0, "pr", "comment", "-b", "One\rTwo")
	assert.Equal(t, []string{
		`POST /pulls {"base":"trunk","body":"","draft":true,"head":"wip/x","title":"T"}`,
		`PATCH /pulls/7 {"body":""}`,
		`POST /issues/7/comments {"body":"One\nTwo"}`,
	}, m.takeWrites())
	assert.Equal(t, `#7 T
open draft by agent https://h.example/7
from wip/x at abc1 into trunk
    B

review by ann 2026-01-01T00:00:00Z changes_requested
    No

comment by ann 2026-01-01T00:00:00Z a.go:3
    Here

comment by 2026-01-02T00:00:00Z
    Hi`, m.exits(0, "pr", "view"))
	assert.Contains(t, m.exits(0, "issue", "view", "7"), "#7 T\nclosed by bob https://h.example/7\n\ncomment")
	assert.Equal(t, "pass scan (success) Clean https://h.example/c\npass ci (success) Fine https://h.example/s",
		m.exits(0, "pr", "checks"))
}

func TestChecksPassOnlyIfAllWereRead(t *testing.T) {
	m := startGitHub(t)
	const checks = "GET /commits/abc1/check-runs"
	m.set(checks, `{"check_runs": [{"name": "a", "status": "in_progress", "conclusion": null}]}`)
	m.exits(8, "pr", "checks")
	m.set(checks, `{"check_runs": [{"name": "a", "conclusion": "a_new_word"}]}`)
	m.exits(1, "pr", "checks")
	m.set(checks, `{}`)
	assert.Contains(t, m.exits(1, "pr", "checks"), "not from that forge's API")

	m.set(checks, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"check_runs": [{"name": "endless", "conclusion": "success"}]}`)
	}))
	assert.Contains(t, m.exits(8, "pr", "checks"), "incomplete: one command makes at most 200 calls")
	m.set(checks, forgeStatus(http.StatusOK, `{"check_runs": []}`+strings.Repeat(" ", 32<<20)))
	assert.Contains(t, m.exits(8, "pr", "checks"), "at most 32 MiB")

	m.set(checks, forgeStatus(http.StatusForbidden, ""))
	assert.Contains(t, m.exits(1, "pr", "checks"), "fail unit")
	m.set("GET /actions/runs/20/jobs", `{"jobs": [{"name": "unit", "conclusion": "success"}]}`)
	assert.Contains(t, m.exits(8, "pr", "checks"), "may not read other apps' checks")
}

func TestTheChecksOfAnEarlierPushDontPass(t *testing.T) {
	m := startGitHub(t)
	m.set(laneUpstream, "abc2")
	assert.Contains(t, m.exits(8, "pr", "checks"), "does not show the last push yet")
	m.set(laneUpstream, "abc1")
	m.exits(0, "pr", "checks")

	// With a commit to look for, the branches are listed before the pull request is read.
	m.git(m.dir, "-c", "user.name=A", "-c", "user.email=a@example.com", "commit", "-q", "--allow-empty", "-m", "Work")
	for code, head := range map[int]string{0: "abc1", 8: "abc2"} {
		m.set(laneUpstream, head)
		m.listings.Store(0)
		m.exits(code, "pr", "checks")
		assert.EqualValues(t, 1, m.listings.Load())
	}
}

func TestWatchWaitsForTheFirstCheck(t *testing.T) {
	m := startGitHub(t)
	m.set("GET /commits/abc1/status", `{"statuses": []}`)
	calls := 0
	m.set("GET /commits/abc1/check-runs", http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		calls++
		fmt.Fprintf(w, `{"check_runs": [%s]}`, map[int]string{2: `{"name": "a", "conclusion": "success"}`}[calls])
	}))
	m.exits(0, "pr", "checks", "--watch", "-i", "1")
}

func TestNoRedirectGetsTheCredential(t *testing.T) {
	m := startGitHub(t)
	m.set("GET /commits/abc1/check-runs", `{"check_runs": [{"name": "unit", "conclusion": "failure"}]}`)
	var visits atomic.Int32
	storage := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		visits.Add(1)
		assert.Empty(t, r.Header.Get("Authorization"))
		fmt.Fprintln(w, "it broke", forgeToken)
	}))
	t.Cleanup(storage.Close)
	redirect := func(to string) http.HandlerFunc {
		return http.RedirectHandler(to+"/log?sig=grants-access", http.StatusTemporaryRedirect).ServeHTTP
	}
	m.set("GET /actions/jobs/21/logs", redirect(storage.URL))
	assert.Equal(t, []message.Log{{Job: "unit", Text: "it broke *******************\n"}},
		m.answer(1, "pr", "checks", "--log-failed").Logs)
	assert.Equal(t, "GET a log from "+storage.Listener.Addr().String(), m.last(audit.Forge).Detail)

	// By this spelling the storage is on another host, whose address is private.
	m.set("GET /actions/jobs/21/logs", redirect(strings.Replace(storage.URL, "127.0.0.1", "[::ffff:127.0.0.1]", 1)))
	log := m.answer(1, "pr", "checks", "--log-failed").Logs[0]
	assert.NotEmpty(t, log.Error)
	assert.NotContains(t, log.Error, "grants-access")

	m.set("GET /actions/runs", forgeStatus(http.StatusNotFound, ""))
	assert.Regexp(t, "(?s)^fail unit.*incomplete: listing the jobs", m.exits(1, "pr", "checks", "--log-failed"))

	m.set("GET /issues/7", redirect(storage.URL))
	assert.Contains(t, m.exits(1, "issue", "view", "7"), "follows no redirect")
	assert.EqualValues(t, 1, visits.Load())
}

func TestARefusedCommandWritesNothing(t *testing.T) {
	m := startGitHub(t)
	for _, args := range [][]string{
		{"create", "-t", "T", "-H", "wip/fork:main"},
		{"create", "-t", "T", "-H", "wip/x...main"},
		{"create", "-t", "T", "-B", "other:main"},
		{"create", "-t", "@dependabot merge"},
		{"create", "-t", "T", "-b", "Done.\r/merge"},
		{"edit", "-b", "/lgtm"},
		{"comment", "-b", "/approve"},
	} {
		assert.Contains(t, m.exits(86, append([]string{"pr"}, args...)...), "instead")
		assert.Equal(t, audit.Refused, m.last(audit.Forge).Outcome)
	}
	m.set("GET /pulls/7", strings.Replace(gitHubPull, `"B"`, `"/merge"`, 1))
	assert.Contains(t, m.exits(86, "pr", "edit", "-t", "T"), "present body")
	m.set("GET /pulls/7", strings.ReplaceAll(gitHubPull, `{"id": 5}`, "null"))
	m.exits(86, "pr", "comment", "7", "-b", "B")
	m.exits(1, "pr", "create", "-t", strings.Repeat("t", 241))

	m.set("GET /pulls/7", gitHubPull)
	remote := `{"remote": "` + m.url + `", "heads": ["wip/x"], "title": "T"`
	for path, body := range map[string]string{
		"pr/merge":  remote + "}",
		"pr/edit":   remote + `, "state": "closed"}`,
		"pr/view":   remote + `, "number": "7/merge"}`,
		"pr/create": remote + `, "body": "` + strings.Repeat("b", message.MaxBody+1) + `"}`,
	} {
		status, _ := m.request("POST", m.relay.URL()+message.Path+path, body, nil)
		assert.GreaterOrEqual(t, status, 400, path)
	}

	log, err := os.ReadFile(m.config.Audit)
	require.NoError(t, err)
	altered := strings.Replace(string(log), "refused", "allowed", 1)
	require.NoError(t, os.WriteFile(m.config.Audit, []byte(altered), 0o600))
	m.exits(1, "pr", "create", "-t", "T")
	assert.Empty(t, m.takeWrites())
}

func TestAForgesErrorsSayWhatToDoAndHoldNoSecret(t *testing.T) {
	m := startGitHub(t)
	for status, want := range map[int]string{422: "already exists", 403: "Forbidden"} {
		m.set("POST /pulls", forgeStatus(status, "{}"))
		assert.Contains(t, m.exits(1, "pr", "create", "-t", "T"), want)
	}
	m.takeWrites()

	m.set("GET /pulls", "[]")
	padding := strings.Repeat("x", 490)
	for want, answer := range map[string]http.HandlerFunc{
		"No commits":               forgeStatus(422, `{"errors": [{"message": "No commits"}]}`),
		padding + "**********;":    forgeStatus(422, `{"message": "`+padding+forgeToken+`"}`),
		"Unauthorized: the keeper": forgeStatus(401, `{"message": "an echo"}`),
		"may have made the change": func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
	} {
		m.set("POST /pulls", answer)
		assert.Contains(t, m.exits(1, "pr", "create", "-t", "T"), want)
		assert.Equal(t, audit.Failed, m.last(audit.Forge).Outcome)
	}
	assert.Len(t, m.takeWrites(), 4)
}
