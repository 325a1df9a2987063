package keeper

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

const gitLabPull = `{"iid": 7, "web_url": "https://h.example/7", "title": "Draft: T", "state": "opened",
	"author": {"username": "agent"}, "description": "B", "draft": true, "sha": "abc1",
	"source_branch": "wip/x", "target_branch": "trunk", "source_project_id": 5, "target_project_id": 5,
	"head_pipeline": {"id": 20, "project_id": 5, "sha": "abc1", "status": "success",
		"web_url": "https://h.example/p"}}`

func startGitLab(t *testing.T) *forgeMock {
	t.Helper()
	const notes = `[{"author": {"username": "ann"}, "created_at": "2026-01-01T01:00:00.123+01:00",
			"body": "Here", "position": {"new_path": "a.go", "new_line": 3}, "system": false},
		{"body": "mentioned in another project", "system": true}, {"body": "Private", "internal": true}]`
	return startForgeMock(t, "gitlab", "/git/acme/team/app", "/git/api/v4", "/projects/acme%2Fteam%2Fapp", map[string]any{
		"GET ":                 `{"id": 5, "default_branch": "trunk"}`,
		"GET /merge_requests":  `[{"iid": 7, "source_branch": "wip/x", "source_project_id": 5, "target_project_id": 5}]`,
		"POST /merge_requests": gitLabPull, "GET /merge_requests/7": gitLabPull, "PUT /merge_requests/7": gitLabPull,
		"GET /merge_requests/7/reviewers": `[{"user": {"username": "ann"}, "state": "approved"}]`,
		"GET /merge_requests/7/approvals": `{"approved_by": [{"user": {"username": "ann"}}, {"user": {"username": "bob"}}]}`,
		"GET /merge_requests/7/notes":     notes, "GET /issues/3/notes": notes,
		"POST /merge_requests/7/notes": `{"id": 1}`,
		"GET /issues/3":                `{"iid": 3, "title": "I", "state": "opened", "description": "D"}`,
		"GET /pipelines/20/jobs": `[{"id": 21, "name": "flaky", "status": "failed", "allow_failure": true,
			"web_url": "https://h.example/j"}]`,
		"GET /jobs/21/trace": "\x1b[0Kit broke\r\n",
	})
}

func TestEachCommandOnGitLab(t *testing.T) {
	m := startGitLab(t)
	m.exits(0, "pr", "create", "-t", "T", "-b", "B", "-d")
	m.exits(0, "pr", "edit", m.url+"/-/merge_requests/7/diffs", "-t", "U")
	m.exits(0, "pr", "comment", "-b", "/\rmerge")
	assert.Equal(t, []string{
		`POST /merge_requests {"description":"B","source_branch":"wip/x","target_branch":"trunk",` +
			`"target_project_id":5,"title":"Draft: T"}`,
		`PUT /merge_requests/7 {"title":"Draft: U"}`,
		`POST /merge_requests/7/notes {"body":"/\nmerge"}`,
	}, m.takeWrites())
	assert.Equal(t, `#7 Draft: T
open draft by agent https://h.example/7
from wip/x at abc1 into trunk
    B

review by ann approved

review by bob approved

comment by ann 2026-01-01T00:00:00Z a.go:3
    Here`, m.exits(0, "pr", "view"))
	assert.Len(t, m.answer(0, "issue", "view", "3").Comments, 1)
	assert.Equal(t, "pass pipeline (success) https://h.example/p\nskipped flaky (failed) https://h.example/j",
		m.exits(0, "pr", "checks", "--log-failed"))
	m.set("GET /pipelines/20/jobs", `[{"id": 21, "name": "unit", "status": "failed"}]`)
	assert.Contains(t, m.exits(1, "pr", "checks", "--log-failed"), "log of unit:\n    it broke")
}

func TestOnlyThePresentHeadsPipelineCounts(t *testing.T) {
	m := startGitLab(t)
	change := func(from, to string) { m.set("GET /merge_requests/7", strings.Replace(gitLabPull, from, to, 1)) }
	change(`"abc1", "status"`, `"def2", "status"`)
	m.set("GET /repository/commits/def2", `{"parent_ids": ["0123"]}`)
	assert.Equal(t, "no check has reported", m.exits(8, "pr", "checks"))
	m.set("GET /repository/commits/def2", `{"parent_ids": ["0123", "abc1"]}`)
	m.exits(0, "pr", "checks")

	change(`"abc1", "status"`, `"..", "status"`)
	assert.Contains(t, m.exits(1, "pr", "checks"), "no usable {pipeline_sha}")
	change(`"project_id": 5`, `"project_id": 6`)
	assert.Len(t, m.answer(0, "pr", "checks").Checks, 1, "a fork's jobs are not read")
}
