package keeper

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	gogit "github.com/go-git/go-git/v5"
	"github.com/go-git/go-git/v5/config"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/ci/upstream"
	"github.com/imgtool/imgtool/shim/audit"
	"github.com/imgtool/imgtool/shim/keeper/internal/pkt"
)

// onlyGit makes sshd run git-shell, as a git-only account does. It then speaks no version 2.
const onlyGit = `ForceCommand git-shell -c "$SSH_ORIGINAL_COMMAND"`

func eachTransport(t *testing.T, test func(t *testing.T, host *upstream.Host, r *fixture, address string)) {
	t.Helper()
	for name, address := range map[string]func(*testing.T, *upstream.Host) string{
		"http":          func(_ *testing.T, h *upstream.Host) string { return h.HTTP(app) },
		"https":         func(_ *testing.T, h *upstream.Host) string { return h.HTTPS(app) },
		"plain sshd":    func(t *testing.T, h *upstream.Host) string { return h.SSH(t, app) },
		"forge sshd":    func(t *testing.T, h *upstream.Host) string { return h.SSH(t, app, "AcceptEnv GIT_PROTOCOL", onlyGit) },
		"git-only sshd": func(t *testing.T, h *upstream.Host) string { return h.SSH(t, app, onlyGit) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			host := upstream.Start(t)
			host.Create(t, app)
			address := address(t, host)
			test(t, host, start(t, testConfig(t, entry(host, address)), testDependencies()), address)
		})
	}
}

func randomBytes(size int) string {
	data := make([]byte, size)
	_, _ = rand.Read(data)
	return string(data)
}

func TestOrdinaryGitWorks(t *testing.T) {
	eachTransport(t, func(t *testing.T, host *upstream.Host, r *fixture, address string) {
		dir := r.clone(address)
		require.Equal(t, address, r.git(dir, "config", "remote.origin.url"))
		r.git(dir, "push", "origin", "HEAD:refs/heads/wip/a")
		r.commit(dir, "small", "one")
		r.git(dir, "push", "origin", "HEAD:wip/a")
		// Past 1 MB git sends a probe and then chunks.
		tip := r.commit(dir, "large", randomBytes(3<<20))
		r.git(dir, "push", "--atomic", "origin", "HEAD:wip/a", "HEAD:refs/cdx/b")
		require.Equal(t, tip, host.Ref(t, app, "refs/heads/wip/a"))
		require.Equal(t, tip, host.Ref(t, app, "refs/cdx/b"))
		require.Equal(t, audit.Accepted, r.last(audit.Push).Outcome)

		for _, version := range []string{"0", "2"} {
			shallow := r.clone(address, "--depth=1", "-c", "protocol.version="+version)
			require.Equal(t, "1", r.git(shallow, "rev-list", "--count", "HEAD"))
			// So many unknown commits take several rounds, and git compresses the later requests.
			script := strings.Repeat("commit refs/heads/main\ncommitter T <t@example.com> 9 +0000\ndata 1\n"+version+"\n", 100)
			importer := upstream.Command(t, shallow, "fast-import", "--quiet")
			importer.Stdin = strings.NewReader(strings.Replace(script, version+"\ncommit ", version+"\nfrom refs/heads/main^0\ncommit ", 1))
			require.NoError(t, importer.Run())
			r.git(shallow, "fetch", "origin", "wip/a")
			require.Equal(t, tip, r.git(shallow, "rev-parse", "FETCH_HEAD"))
			r.git(shallow, "push", "origin", "HEAD:refs/cdx/shallow"+version)
			require.Equal(t, r.git(shallow, "rev-parse", "HEAD"), host.Ref(t, app, "refs/cdx/shallow"+version))
			r.git(shallow, "fetch", "--unshallow")
			require.Equal(t, "102", r.git(shallow, "rev-list", "--count", "HEAD"))
		}
		upstream.Git(t, host.Dir(app), "fsck", "--strict")
	})
}

func TestRulesHoldForRealGit(t *testing.T) {
	eachTransport(t, func(t *testing.T, host *upstream.Host, r *fixture, address string) {
		dir := r.clone(address)
		r.commit(dir, "a", "a")
		r.git(dir, "push", "origin", "HEAD:refs/heads/wip/a", "HEAD:refs/cdx/a")
		refused := r.commit(dir, "b", randomBytes(2<<20))
		before := upstream.Git(t, host.Dir(app), "show-ref")
		for refspecs, rule := range map[string]string{
			"HEAD:main":                         "push-protected",
			"HEAD:refs/heads/master":            "push-protected",
			"HEAD:refs/heads/feature":           "push-lane",
			"HEAD:refs/tags/v1":                 "push-lane",
			":wip/a":                            "push-delete",
			":refs/cdx/a":                       "push-delete",
			"+HEAD~2:wip/a":                     "push-force",
			"+HEAD~2:refs/cdx/a":                "push-force",
			"+HEAD^{tree}:refs/cdx/a":           "push-force",
			"HEAD:refs/cdx/a HEAD:refs/notes/x": "push-lane",
			"HEAD:refs/cdx/a +HEAD~2:wip/a":     "push-force",
		} {
			out := r.gitFails(dir, append([]string{"push", "origin"}, strings.Fields(refspecs)...)...)
			require.Contains(t, out, "[rule "+rule+"]", refspecs)
			require.Equal(t, rule, r.last(audit.Push).Rule)
		}
		require.Equal(t, before, upstream.Git(t, host.Dir(app), "show-ref"))
		require.Error(t, upstream.Command(t, host.Dir(app), "cat-file", "-e", refused).Run())
	})
}

func TestSymbolicRefUpstreamDoesNotMoveMain(t *testing.T) {
	eachTransport(t, func(t *testing.T, host *upstream.Host, r *fixture, address string) {
		upstream.Git(t, host.Dir(app), "symbolic-ref", "refs/heads/wip/alias", mainRef)
		upstream.Git(t, host.Dir(app), "update-ref", "refs/heads/wip/twin", mainRef)
		before, dir := host.Ref(t, app, mainRef), r.clone(address)
		r.commit(dir, "a", "a")
		out := r.gitFails(dir, "push", "origin", "HEAD:wip/alias")
		require.Equal(t, before, host.Ref(t, app, mainRef))
		if strings.HasSuffix(t.Name(), "git-only_sshd") {
			require.Contains(t, out, "[rule undecided]")
			require.Contains(t, r.last(audit.Request).Detail, "wip/alias is a symbolic ref")
		} else {
			require.Contains(t, out, "(refs/heads/main) [rule push-protected]")
		}
		writeHook(t, host.Dir(app), "post-receive", "cut -d' ' -f3 >>received")
		r.git(dir, "push", "origin", "HEAD:wip/twin")
		require.Equal(t, before, host.Ref(t, app, mainRef))
		received, err := os.ReadFile(filepath.Join(host.Dir(app), "received"))
		require.NoError(t, err)
		require.Equal(t, "refs/heads/wip/twin\n", string(received))
	})
}

func TestAMalformedListOfSymbolicRefsStopsThePush(t *testing.T) {
	host, r, dir := startHTTP(t)
	upstream.Git(t, host.Dir(app), "symbolic-ref", "refs/heads/wip/alias", mainRef)
	before := host.Ref(t, app, mainRef)
	host.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
		if !strings.HasSuffix(req.URL.Path, "/git-upload-pack") {
			next.ServeHTTP(w, req)
			return
		}
		w.Header().Set("Content-Type", "application/x-git-upload-pack-result")
		fmt.Fprint(w, pkt.Line("unknown refs/heads/wip/alias")+pkt.Flush)
	})
	r.commit(dir, "a", "a")
	require.Contains(t, r.gitFails(dir, "push", "origin", "HEAD:wip/alias"), "it answers")
	require.Equal(t, before, host.Ref(t, app, mainRef))
}

func TestRulesHoldForGoGit(t *testing.T) {
	eachTransport(t, func(t *testing.T, host *upstream.Host, r *fixture, address string) {
		before, dir := host.Ref(t, app, mainRef), t.TempDir()
		_, err := gogit.PlainClone(dir, false, &gogit.CloneOptions{URL: r.rewritten(address)})
		require.NoError(t, err)
		tip := r.commit(dir, "a", "a")
		repo, err := gogit.PlainOpen(dir)
		require.NoError(t, err)
		push := func(refspec config.RefSpec) error {
			return repo.Push(&gogit.PushOptions{RefSpecs: []config.RefSpec{refspec}})
		}
		require.ErrorContains(t, push("refs/heads/main:refs/heads/main"), "push-protected")
		require.NoError(t, push("refs/heads/main:refs/cdx/a"))
		require.ErrorContains(t, push("+refs/remotes/origin/main:refs/cdx/a"), "push-force")
		require.ErrorContains(t, push(":refs/cdx/a"), "push-delete")
		require.Equal(t, tip, host.Ref(t, app, "refs/cdx/a"))
		require.Equal(t, before, host.Ref(t, app, mainRef))
	})
}

func TestRulesHoldForAHook(t *testing.T) {
	host, r, dir := startHTTP(t)
	before := host.Ref(t, app, mainRef)
	writeHook(t, filepath.Join(dir, ".git"), "post-commit", "git push origin HEAD:main")
	require.Contains(t, r.git(dir, "commit", "--allow-empty", "-m", "a"), "[rule push-protected]")
	require.Equal(t, before, host.Ref(t, app, mainRef))
}

func writeHook(t *testing.T, gitDir, name, script string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Join(gitDir, "hooks"), 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(gitDir, "hooks", name), []byte("#!/bin/sh\n"+script+"\n"), 0o700)) //nolint:gosec // a script
}

func TestUpstreamsRefusalIsReportedWithoutTheCredential(t *testing.T) {
	host, r, dir := startHTTP(t)
	writeHook(t, host.Dir(app), "pre-receive", "echo \"closed for $HTTP_AUTHORIZATION "+upstream.Password+"\"; exit 1")
	r.commit(dir, "a", "a")
	out := r.gitFails(dir, "push", "origin", "HEAD:refs/cdx/a")
	require.Contains(t, out, "remote: closed for Basic ****")
	require.Contains(t, out, "pre-receive hook declined")
	require.Equal(t, audit.Failed, r.last(audit.Push).Outcome)
}

func TestSuccessNeedsUpstreamsConfirmation(t *testing.T) {
	host, r, dir := startHTTP(t)
	r.commit(dir, "a", "a")
	for _, answer := range []string{"", "0000", "0017\x01000eunpack ok\n00000000", "garbage"} {
		host.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
			if req.URL.Path != "/"+app+".git/git-receive-pack" {
				next.ServeHTTP(w, req)
				return
			}
			w.Header().Set("Content-Type", "application/x-git-receive-pack-result")
			fmt.Fprint(w, answer)
		})
		require.Contains(t, r.gitFails(dir, "push", "origin", "HEAD:refs/cdx/a"), "unknown whether", "%q", answer)
		require.Equal(t, audit.Unknown, r.last(audit.Push).Outcome)
	}
}

func TestARefThatMovesAfterTheCheckIsNotOverwritten(t *testing.T) {
	host, r, dir := startHTTP(t)
	r.git(dir, "push", "origin", "HEAD~1:refs/cdx/a")
	r.git(dir, "checkout", "-q", "HEAD~1")
	r.commit(dir, "a", "a")
	host.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
		if strings.HasSuffix(req.URL.Path, "/git-receive-pack") {
			_ = upstream.Command(t, host.Dir(app), "update-ref", "refs/cdx/a", mainRef).Run()
		}
		next.ServeHTTP(w, req)
	})
	r.gitFails(dir, "push", "origin", "HEAD:refs/cdx/a", "HEAD:refs/cdx/b")
	require.Equal(t, host.Ref(t, app, mainRef), host.Ref(t, app, "refs/cdx/a"))
	require.Empty(t, host.Ref(t, app, "refs/cdx/b"))
}

func TestADestinationIsNoAbbreviation(t *testing.T) {
	host, r, dir := startHTTP(t)
	before := host.Ref(t, app, mainRef)
	upstream.Git(t, host.Dir(app), "update-ref", "refs/heads/refs/cdx/a", mainRef)
	tip := r.commit(dir, "a", "a")
	require.Contains(t, r.rawPush(host, dir, tip+"\n", zero+" "+tip+" refs/cdx/a"), "ok refs/cdx/a")
	require.Equal(t, before, host.Ref(t, app, "refs/heads/refs/cdx/a"))
}

func TestPushOnTopOfOthersWork(t *testing.T) {
	host, r, dir := startHTTP(t)
	r.git(dir, "push", "origin", "HEAD:refs/heads/wip/a")
	other := t.TempDir()
	upstream.Git(t, other, "clone", "-q", host.Dir(app), ".")
	text := strings.Repeat("a line that makes a good base for a delta\n", 500)
	r.commit(other, "text", text)
	upstream.Git(t, other, "push", "origin", "main")

	r.git(dir, "pull", "-q")
	tip := r.commit(dir, "text", text+"more\n")
	r.git(dir, "push", "origin", "HEAD:wip/a")
	require.Equal(t, tip, host.Ref(t, app, "refs/heads/wip/a"))

	// A forced push over a commit that neither the client nor the mirror has seen.
	theirs := r.commit(other, "b", "b")
	upstream.Git(t, other, "push", "origin", "main:refs/cdx/b")
	require.Contains(t, r.gitFails(dir, "push", "-f", "origin", "HEAD:refs/cdx/b"), "[rule push-force]")
	require.Equal(t, theirs, host.Ref(t, app, "refs/cdx/b"))

	// A push with an empty pack.
	theirs = r.commit(other, "c", "c")
	upstream.Git(t, other, "push", "origin", "main")
	r.git(dir, "fetch")
	r.git(dir, "push", "origin", "origin/main:refs/cdx/c")
	require.Equal(t, theirs, host.Ref(t, app, "refs/cdx/c"))
}

func TestOtherKindsOfRepository(t *testing.T) {
	host := upstream.Start(t)
	host.Create(t, "sha256", "--object-format=sha256")
	host.Create(t, app)
	upstream.Git(t, host.Root, "init", "-q", "--bare", "empty.git")
	upstream.Git(t, host.Root, "clone", "-q", "--bare", "--depth=1", "file://"+host.Dir(app), "shallow.git")
	for _, name := range []string{"sha256", "empty", "shallow"} {
		r := start(t, testConfig(t, entry(host, host.HTTP(name))), testDependencies())
		dir := r.clone(host.HTTP(name))
		if name == "sha256" {
			upstream.Git(t, host.Dir(name), "update-ref", "refs/cdx/a", mainRef)
		}
		for _, file := range []string{"a", "b"} {
			tip := r.commit(dir, file, file)
			r.git(dir, "push", "origin", "HEAD:refs/cdx/a")
			require.Equal(t, tip, host.Ref(t, name, "refs/cdx/a"), name)
		}
	}
}

func TestSubmodulesAndSpellings(t *testing.T) {
	host := upstream.Start(t)
	host.Create(t, app)
	host.Create(t, "acme/app-lib")
	r := start(t, testConfig(t, entry(host, host.HTTPS(app)), entry(host, host.HTTP("acme/app-lib"))), testDependencies())
	dir := r.clone(strings.TrimSuffix(host.HTTPS(app), ".git") + "/")
	r.git(dir, "submodule", "add", "git@127.0.0.1:acme/app-lib.git", "by-ssh")
	r.git(dir, "submodule", "add", host.HTTP("acme/app-lib"), "by-http")
	r.commit(dir, "a", "a")
	r.git(dir, "push", "origin", "HEAD:refs/heads/wip/a")

	dir = r.clone("ssh://git@127.0.0.1/acme/app", "--recurse-submodules", "-b", "wip/a")
	require.FileExists(t, filepath.Join(dir, "by-ssh", "README"))
	require.FileExists(t, filepath.Join(dir, "by-http", "README"))
}

func TestAHundredClientsLoseNothing(t *testing.T) {
	testenv.Slow(t, "runs a hundred clients")
	host, r, dir := startHTTP(t)
	var script strings.Builder
	for i := range 100 {
		fmt.Fprintf(&script, "commit refs/cdx/%d\ncommitter T <t@example.com> %d +0000\ndata 0\nfrom refs/heads/main\n", i, i)
	}
	importer := upstream.Command(t, dir, "fast-import", "--quiet")
	importer.Stdin = strings.NewReader(script.String())
	require.NoError(t, importer.Run())

	var clients errgroup.Group
	for i := range 100 {
		clients.Go(func() error {
			if out, err := r.try(dir, "git", "push", "origin", fmt.Sprint("refs/cdx/", i)); err != nil {
				return fmt.Errorf("%w: %s", err, out)
			}
			return nil
		})
	}
	require.NoError(t, clients.Wait())
	require.Equal(t, r.git(dir, "for-each-ref", "refs/cdx"), upstream.Git(t, host.Dir(app), "for-each-ref", "refs/cdx"))
	require.Len(t, r.records(audit.Push), 200)
	require.NoError(t, r.keeper.journal.Check())
}
