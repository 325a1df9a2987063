package keeper

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/ci/testgitea"
	"github.com/imgtool/imgtool/shim/audit"
	"github.com/imgtool/imgtool/shim/keeper/internal/forge/message"
	"github.com/imgtool/imgtool/shim/policyfile"
)

// forgeAgent runs the real deny-gate, in dir, against a keeper with one repository on a forge.
type forgeAgent struct {
	*fixture
	dir, token string
}

func startForgeAgent(t *testing.T, address, token, keys string) *forgeAgent {
	t.Helper()
	testenv.Slow(t, "builds deny-gate")
	dir := t.TempDir()
	text := fmt.Sprintf(`
git: {lanes: [refs/heads/wip/*], protected: [refs/heads/wip/frozen]}
repositories: [{url: %q, credential: {file: token, username: oauth2}, %s}]`, address, keys)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "token"), []byte(token), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "policy.yaml"), []byte(text), 0o600))
	config := testConfig(t)
	var err error
	config.Policy, err = policyfile.Load(filepath.Join(dir, "policy.yaml"))
	require.NoError(t, err)
	a := &forgeAgent{start(t, config, testDependencies()), t.TempDir(), token}
	t.Cleanup(func() {
		log, _ := os.ReadFile(config.Audit)
		assert.NotContains(t, string(log), token)
	})
	return a
}

// exits runs deny-gate, requires the exit code, and returns the output.
func (a *forgeAgent) exits(code int, args ...string) string {
	a.t.Helper()
	out, err := a.try(a.dir, "env", append([]string{"deny-gate"}, args...)...)
	if code == 0 {
		require.NoError(a.t, err, "%q: %s", args, out)
	} else {
		require.EqualError(a.t, err, fmt.Sprint("exit status ", code), "%q: %s", args, out)
	}
	require.NotContains(a.t, out, a.token)
	return out
}

func (a *forgeAgent) answer(code int, args ...string) (answer message.Answer) {
	a.t.Helper()
	require.NoError(a.t, json.Unmarshal([]byte(a.exits(code, append(args, "--json")...)), &answer))
	return answer
}

// giteaAgent has a clone of a repository on a real Gitea.
type giteaAgent struct {
	*forgeAgent
	gitea     *testgitea.Server
	name, url string
}

func startGiteaAgent(t *testing.T) *giteaAgent {
	t.Helper()
	t.Parallel()
	a := &giteaAgent{gitea: testgitea.Shared(t)}
	a.name = a.gitea.Create(t)
	a.url = a.gitea.URL + "/" + a.name + ".git"
	token := a.gitea.Token(t, "write:repository", "write:issue")
	a.forgeAgent = startForgeAgent(t, a.url, token, "forge: gitea")
	a.dir = a.clone(a.url)
	return a
}

// owner calls the API below the repository, as its owner and not through the keeper.
func (a *giteaAgent) owner(method, path string, in map[string]any) (out map[string]any) {
	a.t.Helper()
	a.gitea.API(a.t, method, "/repos/"+a.name+path, in, &out)
	return out
}

// pushLane pushes a new commit, and waits until Gitea's API knows the branch.
func (a *giteaAgent) pushLane(lane string, options ...string) string {
	a.t.Helper()
	commit := a.commit(a.dir, "file", a.git(a.dir, "rev-parse", "HEAD")+"\n")
	a.git(a.dir, append([]string{"push", "-q", "origin", "HEAD:refs/heads/" + lane}, options...)...)
	a.await(func() bool {
		var branches []struct{ Commit struct{ ID string } }
		a.gitea.API(a.t, http.MethodGet, "/repos/"+a.name+"/branches", nil, &branches)
		return strings.Contains(fmt.Sprint(branches), commit)
	})
	return commit
}

func (a *giteaAgent) await(done func() bool) {
	a.t.Helper()
	for deadline := time.Now().Add(hangTimeout); !done(); time.Sleep(100 * time.Millisecond) {
		require.True(a.t, time.Now().Before(deadline), "Gitea never got there")
	}
}

func TestAPullRequestsLifeOnGitea(t *testing.T) {
	a := startGiteaAgent(t)
	a.owner("POST", "/issues", map[string]any{"title": "It adds wrong", "body": "2+3\tis -1"})
	a.owner("POST", "/issues/1/comments", map[string]any{"body": "\x1b[2J\u202e " + a.token})
	out := a.exits(0, "issue", "view", "1")
	assert.Contains(t, out, "#1 It adds wrong\nopen by acme")
	assert.Contains(t, out, "\n    2+3\tis -1\n")
	assert.Contains(t, out, `    \x1b[2J\u202e ****`)
	assert.Contains(t, a.exits(0, "issue", "view", "--json", "#1"), `\u001b[2J\u202e ****`)

	a.git(a.dir, "checkout", "-qb", "wip/é#1&x", "origin/main")
	assert.Contains(t, a.exits(1, "pr", "create", "-t", "Early"), "is not pushed")
	commit := a.pushLane("wip/é#1&x")
	assert.Contains(t, a.exits(1, "pr", "view"), "no pull request comes from wip/é#1&x")
	page := a.exits(0, "pr", "create", "--title=Fix it", "-b", "/usr/bin/env was missing", "--draft")
	assert.Equal(t, a.gitea.URL+"/"+a.name+"/pulls/2", page)
	records := a.records(audit.Forge)
	assert.Equal(t, "forge allowed "+a.url+" pr create (POST /api/v1/repos/"+a.name+"/pulls)",
		records[len(records)-2].Describe())
	assert.Equal(t, audit.Accepted, a.last(audit.Forge).Outcome)
	assert.Equal(t, page, a.last(audit.Forge).Detail)
	assert.Contains(t, a.exits(1, "pr", "create", "-t", "Again"), "already exists: "+page)
	assert.Contains(t, a.exits(1, "pr", "create", "-t", "Astray", "-B", "none"), "has no branch none")

	a.exits(0, "pr", "edit", "--title", "Fix add")
	assert.Equal(t, message.Answer{
		Number: 2, URL: page, Title: "WIP: Fix add", State: "open", Draft: true, Author: "acme",
		Head: "wip/é#1&x", Base: "main", Commit: commit, Body: "/usr/bin/env was missing",
	}, a.answer(0, "pr", "view"))

	require.NoError(t, os.WriteFile(filepath.Join(a.dir, "body"), []byte("One\r\nTwo"), 0o600))
	a.exits(0, "pr", "edit", "2", "--body-file", "body")
	a.exits(0, "pr", "comment", page, "--body", "Ready")
	a.owner("POST", "/pulls/2/reviews", map[string]any{"event": "COMMENT", "body": "Nearly",
		"comments": []any{map[string]any{"path": "file", "new_position": 1, "body": "Why?"}}})
	a.dir = t.TempDir()
	assert.Contains(t, a.exits(2, "pr", "view", "2"), "give -R URL")
	assert.Regexp(t, `(?s)^#2 WIP: Fix add\n.*\n    One\n    Two\n\nreview by acme \S+ comment\n    Nearly\n`+
		`\ncomment by acme \S+\n    Ready\n\ncomment by acme \S+ file:1\n    Why\?$`,
		a.exits(0, "pr", "view", "wip/é#1&x", "-R", a.url))
}

func TestTheLaneIsFoundHoweverItWasPushed(t *testing.T) {
	a := startGiteaAgent(t)
	a.dir = a.clone(a.url, "--depth=1")
	first := a.pushLane("wip/from-main")
	assert.Equal(t, "wip/from-main", a.answer(0, "pr", "create", "-t", "One").Head)

	a.git(a.dir, "checkout", "-qb", "local")
	a.pushLane("wip/upstream", "-u")
	a.commit(a.dir, "unpushed", "")
	pull := a.answer(0, "pr", "create", "-t", "Two", "--base", "wip/from-main")
	assert.Equal(t, []string{"wip/upstream", "wip/from-main"}, []string{pull.Head, pull.Base})

	a.git(a.dir, "remote", "set-url", "origin", "git@127.0.0.1:"+a.name+".git")
	a.git(a.dir, "checkout", "-q", "--detach", first)
	assert.Equal(t, 1, a.answer(0, "pr", "view").Number)
}

func TestOnlyALanesPullRequestCanBeOpenedOrChanged(t *testing.T) {
	a := startGiteaAgent(t)
	branch := func(repository, name string) {
		a.gitea.API(t, "POST", "/repos/"+repository+"/contents/new", map[string]any{
			"content": "", "new_branch": name}, nil)
	}
	other := strings.Replace(a.name, testgitea.Owner+"/", "org-", 1)
	a.gitea.API(t, "POST", "/orgs", map[string]any{"username": other}, nil)
	branch(a.owner("POST", "/forks", map[string]any{"organization": other})["full_name"].(string), "wip/x")
	branch(a.name, "release")
	branch(a.name, "wip/frozen")
	for i, head := range []string{other + ":wip/x", "release", "wip/frozen"} {
		assert.Contains(t, a.exits(86, "pr", "create", "-t", "T", "-H", head), "[rule forge-branch]")
		a.owner("POST", "/pulls", map[string]any{"title": "Theirs", "head": head, "base": "main"})
		number := fmt.Sprint(i + 1)
		a.exits(86, "pr", "edit", number, "-t", "Mine")
		a.exits(86, "pr", "comment", number, "-b", "Mine")
		assert.Equal(t, "forge-branch", a.last(audit.Forge).Rule)
		pull := a.answer(0, "pr", "view", number)
		assert.Equal(t, "Theirs", pull.Title)
		assert.Empty(t, pull.Comments)
	}
	assert.Contains(t, a.exits(1, "pr", "view", "wip/x"), "no pull request")
	a.owner("POST", "/issues", map[string]any{"title": "An issue"})
	a.exits(1, "pr", "comment", "4", "-b", "Mine")

	elsewhere := a.gitea.URL + "/" + a.gitea.Create(t)
	assert.Contains(t, a.exits(86, "issue", "view", "1", "-R", elsewhere), "under repositories")
	assert.Equal(t, "forge-unlisted", a.last(audit.Forge).Rule)
}

func TestChecksAndAFailedJobsLogOnGitea(t *testing.T) {
	a := startGiteaAgent(t)
	commit := a.pushLane("wip/x")
	a.exits(0, "pr", "create", "-t", "T")
	assert.Equal(t, "no check has reported", a.exits(8, "pr", "checks"))
	for _, step := range []struct {
		state string
		code  int
	}{{"skipped", 8}, {"pending", 8}, {"error", 1}, {"success", 0}} {
		a.owner("POST", "/statuses/"+commit, map[string]any{"context": "lint", "state": step.state})
		assert.Contains(t, a.exits(step.code, "pr", "checks"), "lint ("+step.state+")")
	}
	a.owner("POST", "/statuses/"+commit, map[string]any{"context": "oldest", "state": "failure"})
	for i := range 50 {
		a.owner("POST", "/statuses/"+commit, map[string]any{"context": fmt.Sprint(i), "state": "success"})
	}
	assert.Len(t, a.answer(1, "pr", "checks").Checks, 52, "the second page counts too")

	require.NoError(t, os.MkdirAll(filepath.Join(a.dir, ".gitea/workflows"), 0o700))
	a.commit(a.dir, ".gitea/workflows/ci.yaml",
		"on: push\njobs: {unit: {runs-on: linux, steps: [{run: make}]}}\n")
	a.pushLane("wip/x")
	a.failJob("\x1b[31mFAIL\x1b[0m with " + a.token)
	out := a.exits(1, "pr", "checks", "--log-failed", "--watch", "-i", "1")
	assert.Regexp(t, `(?s)^fail .*unit.*\nlog of unit:\n    \S+ FAIL with \*+$`, out)

	a.owner("POST", "/statuses/"+a.pushLane("wip/x"), map[string]any{"context": "lint", "state": "error"})
	assert.Empty(t, a.answer(1, "pr", "checks", "--log-failed").Logs, "that job ran on an earlier commit")
}

// failJob stands in for a runner: it takes the repository's next job, logs a line and fails.
func (a *giteaAgent) failJob(line string) {
	header := map[string]string{"Content-Type": "application/json"}
	call := func(method string, in map[string]any) (out map[string]map[string]any) {
		body, err := json.Marshal(in)
		require.NoError(a.t, err)
		status, text := a.request("POST", a.gitea.URL+"/api/actions/runner.v1.RunnerService/"+method,
			string(body), header)
		require.Equal(a.t, http.StatusOK, status, text)
		_ = json.Unmarshal([]byte(text), &out) // only the members that are objects matter
		return out
	}
	token := a.owner("POST", "/actions/runners/registration-token", nil)["token"]
	runner := call("Register", map[string]any{"name": "r", "token": token, "labels": []string{"linux"}})
	header["x-runner-uuid"] = runner["runner"]["uuid"].(string)
	header["x-runner-token"] = runner["runner"]["token"].(string)
	var task any
	a.await(func() bool {
		task = call("FetchTask", map[string]any{})["task"]["id"]
		return task != nil
	})
	call("UpdateLog", map[string]any{"taskId": task, "noMore": true,
		"rows": []any{map[string]any{"time": time.Now(), "content": line}}})
	call("UpdateTask", map[string]any{"state": map[string]any{"id": task, "result": "RESULT_FAILURE"}})
}
