package keeper

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/upstream"
)

const workflow = ".github/workflows/ci.yml"

// startProtecting returns a keeper that protects the workflows.
func startProtecting(t *testing.T, host *upstream.Host, address string) *fixture {
	t.Helper()
	config := testConfig(t, entry(host, address))
	config.Policy.Git.ProtectedPaths = []string{".github/workflows/**"}
	return start(t, config, testDependencies())
}

func TestNoNewCommitMayChangeAProtectedPath(t *testing.T) {
	host := upstream.Start(t)
	host.Create(t, app)
	upstream.Git(t, host.Dir(app), "config", "uploadpack.allowFilter", "true")
	grow(t, host, mainRef, mainRef, workflow, 2)
	grow(t, host, mainRef, mainRef, "file", 2)
	grow(t, host, "refs/pull/1/head", mainRef, workflow, 1)
	grow(t, host, "refs/pull/1/head", "refs/pull/1/head", "file", 2)
	r := startProtecting(t, host, host.HTTP(app))
	dir := r.clone(host.HTTP(app))
	const edit, save = "echo x >>$0; ", "git add -A; git commit -qm a; "
	for name, script := range map[string]string{
		"edit":             edit + save,
		"add":              "echo x >.github/workflows/b; " + save,
		"delete":           "rm -r .github; " + save,
		"revert":           edit + save + "git revert --no-edit HEAD",
		"rename":           "git mv $0 ci.yml; " + save,
		"mode":             "chmod +x $0; " + save,
		"type":             "ln -sf ../../README $0; " + save,
		"root":             "git checkout -q --orphan orphan; " + save,
		"link above":       "git checkout -q HEAD~4; ln -s docs .github; " + save,
		"side of a merge":  edit + save + "git checkout -q main~; git merge -s ours --no-edit @{-1}",
		"in a merge":       "git checkout -q HEAD~; git merge --no-ff --no-commit main; " + edit + save,
		"merge that drops": "git checkout -q HEAD~3; echo >a; " + save + "git merge -s ours --no-edit main",
		"older parent":     "git checkout -q $(git commit-tree -m a -p HEAD -p HEAD~3 HEAD~3^{tree})",
		"pull request":     "git fetch -q origin refs/pull/1/head; git checkout -q FETCH_HEAD",
	} {
		out, err := r.try(dir, "sh", "-ec", "git checkout -q --detach main; "+script, workflow)
		require.NoError(t, err, "%s: %s", name, out)
		require.Contains(t, r.gitFails(dir, "push", "origin", "HEAD:refs/cdx/a"), "[rule push-path]", name)
	}
	r.git(dir, "checkout", "-q", "main")
	r.commit(dir, workflow, "x")
	r.git(dir, "tag", "-am", "a", "a")
	for _, source := range []string{"a", "HEAD^{tree}"} {
		require.Contains(t, r.gitFails(dir, "push", "origin", source+":refs/cdx/a"), "("+workflow+") [rule push-path]")
	}

	mine, theirs := r.git(dir, "rev-parse", "HEAD:.github"), r.git(dir, "rev-parse", "HEAD~:.github")
	for want, entries := range map[string][]string{
		"a name twice":      {"40000 .github", mine, "40000 .github", theirs},
		"out of order":      {"40000 a", mine, "40000 .github", theirs},
		"not a file's name": {"40000 .", r.git(dir, "rev-parse", "HEAD^{tree}"), "40000 .github", theirs},
	} {
		tip := r.git(dir, "commit-tree", "-p", "HEAD~", "-m", "a", rawTree(t, dir, entries...))
		require.Contains(t, r.gitFails(dir, "push", "origin", tip+":refs/cdx/a"), want)
	}
	require.Empty(t, host.Ref(t, app, "refs/cdx"))
}

func TestUpstreamsOwnChangesToAProtectedPathPass(t *testing.T) {
	eachTransport(t, func(t *testing.T, host *upstream.Host, _ *fixture, address string) {
		upstream.Git(t, host.Dir(app), "config", "uploadpack.allowFilter", fmt.Sprint(address[:5] != "http:"))
		grow(t, host, mainRef, mainRef, workflow, 1)
		r := startProtecting(t, host, address)
		dir := r.clone(address)
		r.git(dir, "checkout", "-qb", "work")
		for round := range 2 {
			r.commit(dir, ".github/CODEOWNERS", fmt.Sprint(round))
			r.git(dir, "push", "origin", "HEAD:refs/heads/wip/a")
			grow(t, host, mainRef, mainRef, workflow, 2)
			r.git(dir, "pull", "--no-rebase", "--no-edit", "origin", "main")
			grow(t, host, mainRef, mainRef, workflow, 1)
			// Another run, which has seen none of this.
			r = startProtecting(t, host, address)
			r.git(dir, "push", "origin", "HEAD:wip/a")
		}
		r.git(dir, "pull", "--rebase", "origin", "main")
		grow(t, host, mainRef, mainRef, workflow, 1)
		r.git(dir, "push", "origin", "HEAD:refs/heads/wip/rebased")

		release := grow(t, host, "refs/heads/release", mainRef, workflow, 2)
		upstream.Git(t, host.Dir(app), "tag", "-am", "a", "v1", release)
		upstream.Git(t, host.Dir(app), "branch", "-D", "release")
		dir = r.clone(address, "--depth=1", "--branch=v1")
		r.commit(dir, "a", "a")
		r.git(dir, "push", "origin", "HEAD:refs/heads/wip/fix")
		r.commit(dir, workflow, "a")
		require.Contains(t, r.gitFails(dir, "push", "origin", "HEAD:wip/fix"), "[rule push-path]")
	})
}

func TestAHiddenRefsCommitsAreJudgedAsNew(t *testing.T) {
	host := upstream.Start(t)
	host.Create(t, app)
	upstream.Git(t, host.Dir(app), "config", "receive.hideRefs", "refs/pull")
	r := startProtecting(t, host, host.HTTP(app))
	for _, file := range []string{"file", workflow} {
		pull := fmt.Sprint("refs/pull/", len(file), "/head")
		grow(t, host, pull, grow(t, host, pull, mainRef, file, 1), "other", 3)
		dir := r.clone(host.HTTP(app), "--depth=1")
		r.git(dir, "fetch", "--depth=1", "origin", pull)
		r.git(dir, "checkout", "-q", "FETCH_HEAD")
		r.commit(dir, "a", "a")
		out, err := r.try(dir, "git", "push", "origin", fmt.Sprint("HEAD:refs/cdx/", len(file)))
		if file == workflow {
			require.Contains(t, out, "[rule push-path]")
		} else {
			require.NoError(t, err, out)
		}
	}
}
