package keeper

import (
	"encoding/hex"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/upstream"
	"github.com/imgtool/imgtool/shim/audit"
)

// gitInput runs git with this input, and returns its trimmed output.
func gitInput(t *testing.T, dir, input string, args ...string) string {
	t.Helper()
	cmd := upstream.Command(t, dir, args...)
	cmd.Stdin = strings.NewReader(input)
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return strings.TrimSpace(string(out))
}

// grow adds commits to a ref upstream, on top of from, that each rewrite one file.
func grow(t *testing.T, host *upstream.Host, ref, from, file string, commits int) string {
	t.Helper()
	var script strings.Builder
	from = "from " + from + "^0\n"
	for range commits {
		fmt.Fprintf(&script, "commit %s\ncommitter T <t@example.com> 9 +0000\ndata 0\n%s", ref, from)
		fmt.Fprintf(&script, "M 644 inline %s\ndata 16\n%s\n", file, randomBytes(16))
		from = ""
	}
	gitInput(t, host.Dir(app), script.String(), "fast-import", "--quiet")
	return host.Ref(t, app, ref)
}

// rawTree writes a tree as given, from a mode and name, then an object, for each entry.
func rawTree(t *testing.T, dir string, entries ...string) string {
	t.Helper()
	var content string
	for i := 0; i < len(entries); i += 2 {
		id, err := hex.DecodeString(entries[i+1])
		require.NoError(t, err)
		content += entries[i] + "\x00" + string(id)
	}
	return gitInput(t, dir, content, "hash-object", "-w", "--literally", "-t", "tree", "--stdin")
}

// countDownloads counts the bytes that upstream serves to fetches from now on.
func countDownloads(host *upstream.Host) *atomic.Int64 {
	var size atomic.Int64
	host.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
		answer := httptest.NewRecorder()
		next.ServeHTTP(answer, req)
		if strings.Contains(req.URL.String(), "git-upload-pack") {
			size.Add(int64(answer.Body.Len()))
		}
		w.Header().Set("Content-Type", answer.Header().Get("Content-Type"))
		_, _ = answer.Body.WriteTo(w)
	})
	return &size
}

func TestAPushDownloadsNoHistory(t *testing.T) {
	host := upstream.Start(t)
	host.Create(t, app)
	grow(t, host, mainRef, mainRef, "file", 1500)
	for i, test := range []struct {
		clone     string
		protected []string
	}{{"--depth=1", nil}, {"--no-tags", nil}, {"--depth=1", []string{"ci"}}, {"--no-tags", []string{"ci"}}} {
		config := testConfig(t, entry(host, host.HTTP(app)))
		config.Policy.Git.ProtectedPaths = test.protected
		r := start(t, config, testDependencies())
		dir, lane := r.clone(host.HTTP(app), test.clone), fmt.Sprint("refs/cdx/", i)
		// Git then knows none of upstream's tips, and sends all that it has.
		grow(t, host, mainRef, mainRef, "file", 3)
		downloaded := countDownloads(host)
		for _, name := range []string{"a", "b"} {
			tip := r.commit(dir, name, lane)
			r.git(dir, "push", "origin", "HEAD:"+lane)
			require.Equal(t, tip, host.Ref(t, app, lane))
		}
		r.git(dir, "commit", "--amend", "-m", "other")
		require.Contains(t, r.gitFails(dir, "push", "-f", "origin", "HEAD:"+lane), "[rule push-force]")
		require.Less(t, downloaded.Load(), int64(10<<10), test)
	}
	upstream.Git(t, host.Dir(app), "fsck", "--strict")
}

func TestAFailedFetchIsNotRepeatedForAllRefs(t *testing.T) {
	host := upstream.Start(t)
	host.Create(t, app)
	grow(t, host, mainRef, mainRef, "file", 1500)
	upstream.Git(t, host.Dir(app), "config", "uploadpack.allowFilter", "true")
	r := startProtecting(t, host, host.HTTP(app))
	dir, cut := r.clone(host.HTTP(app), "--depth=1"), t.TempDir()
	r.commit(dir, "a", "a")
	r.commit(dir, "b", "b")
	r.git(cut, "clone", "-q", "--depth=1", "file://"+dir, ".")
	// The first try looks for the missing parent among upstream's commits, which the keeper then has.
	r.gitFails(cut, "push", host.HTTP(app), "HEAD:refs/cdx/a")
	downloaded := countDownloads(host)
	r.gitFails(cut, "push", host.HTTP(app), "HEAD:refs/cdx/a")
	require.Less(t, downloaded.Load(), int64(10<<10))
}

func TestAFastForwardThroughCommitsThatThePushLacks(t *testing.T) {
	eachTransport(t, func(t *testing.T, host *upstream.Host, r *fixture, address string) {
		upstream.Git(t, host.Dir(app), "update-ref", "refs/cdx/behind", mainRef+"~")
		grow(t, host, "refs/cdx/aside", mainRef, "aside", 1)
		grow(t, host, mainRef, mainRef, "file", 5)
		dir := r.clone(address)
		r.git(dir, "checkout", "-q", "HEAD~2")
		tip := r.commit(dir, "a", "a")
		r.git(dir, "push", "origin", "HEAD:refs/cdx/behind")
		require.Equal(t, tip, host.Ref(t, app, "refs/cdx/behind"))
		require.Contains(t, r.gitFails(dir, "push", "-f", "origin", "HEAD:refs/cdx/aside"), "[rule push-force]")
	})
}

func TestAPushFromAShallowCheckoutOfAHiddenRef(t *testing.T) {
	eachTransport(t, func(t *testing.T, host *upstream.Host, r *fixture, address string) {
		upstream.Git(t, host.Dir(app), "config", "receive.hideRefs", "refs/pull")
		grow(t, host, "refs/pull/1/head", mainRef, "file", 3)
		dir := r.clone(address, "--depth=1")
		r.git(dir, "fetch", "--depth=1", "origin", "refs/pull/1/head")
		r.git(dir, "checkout", "-q", "FETCH_HEAD")
		tip := r.commit(dir, "a", "a")
		r.git(dir, "push", "origin", "HEAD:refs/heads/wip/a")
		require.Equal(t, tip, host.Ref(t, app, "refs/heads/wip/a"))
		upstream.Git(t, host.Dir(app), "fsck", "--strict")
	})
}

func TestWithoutVersion2ALaneAtMainsCommitNeedsEvidence(t *testing.T) {
	const azure = "org/project/_git/app"
	host := upstream.Start(t)
	host.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
		req.Header.Del("Git-Protocol")
		answer := httptest.NewRecorder()
		next.ServeHTTP(answer, req)
		w.Header().Set("Content-Type", answer.Header().Get("Content-Type"))
		if strings.Contains(req.URL.Path, "org/") {
			fmt.Fprint(w, strings.Replace(answer.Body.String(), "agent=git/", "agent=any/", 1))
		} else {
			fmt.Fprint(w, answer.Body)
		}
	})
	const undecided = "[rule undecided]"
	for name, want := range map[string]string{app: undecided, "org/app": undecided, azure: "HEAD -> wip/a\n"} {
		host.Create(t, name)
		upstream.Git(t, host.Dir(name), "update-ref", "refs/heads/wip/a", mainRef)
		writeHook(t, host.Dir(name), "pre-receive", "! grep -q "+mainRef)
		r := start(t, testConfig(t, entry(host, host.HTTP(name))), testDependencies())
		dir := r.clone(host.HTTP(name))
		r.git(dir, "push", "origin", "HEAD:refs/heads/wip/new")
		r.commit(dir, "a", "a")
		r.git(dir, "push", "origin", "HEAD:wip/new")
		out, _ := r.try(dir, "git", "push", "origin", "HEAD:wip/a")
		require.Contains(t, out+"\n", want)
	}
}

func TestGerritOptionsAreRefused(t *testing.T) {
	host := upstream.Start(t)
	host.Create(t, app)
	config := testConfig(t, entry(host, host.HTTP(app)))
	config.Policy.Git.Lanes = []string{"refs/for/*", "refs/heads/wip/*"}
	r := start(t, config, testDependencies())
	dir := r.clone(host.HTTP(app))
	require.Contains(t, r.gitFails(dir, "push", "origin", "HEAD:refs/for/main%submit"), "Gerrit may merge")
	require.Empty(t, host.Ref(t, app, "refs/for"))
	r.git(dir, "push", "origin", "HEAD:refs/for/main", "HEAD:refs/heads/wip/100%")
}

func TestATreeThatHoldsDotGitIsRefusedAsFsckWould(t *testing.T) {
	_, r, dir := startHTTP(t)
	file := r.git(dir, "rev-parse", "HEAD:README")
	for i, name := range []string{
		".git", ".GiT", "git~1", "GIT~1 .", ".git. ", ".git::$INDEX_ALLOCATION", `a\.git`, `.git\a`,
		".g\u200cit", "\ufeff.git", ".git\xff", ".github", ".gitignore", "git~2", "a.git", ".git.a", " .git",
	} {
		inner := rawTree(t, dir, "100644 "+name, file)
		tip := r.git(dir, "commit-tree", "-p", "HEAD", "-m", "a", rawTree(t, dir, "40000 a", inner))
		findings, _ := r.try(dir, "git", "fsck")
		out, err := r.try(dir, "git", "push", "origin", fmt.Sprint(tip, ":refs/cdx/", i))
		if strings.Contains(findings, inner+": hasDotgit") {
			require.Contains(t, out, "[rule push-path]", "%q", name)
		} else {
			require.NoError(t, err, "%q: %s", name, out)
		}
	}
}

func TestOldHistoryIsNotHeldAgainstAPush(t *testing.T) {
	host, r, dir := startHTTP(t)
	file, sound := r.git(dir, "rev-parse", "HEAD:README"), r.git(dir, "rev-parse", "HEAD^{tree}")
	tip := r.git(dir, "commit-tree", "-p", "HEAD", "-m", "a", rawTree(t, dir, "100644 .git", file))
	tip = r.git(dir, "commit-tree", "-p", tip, "-m", "b", sound)
	upstream.Git(t, dir, "push", host.Dir(app), tip+":"+mainRef)
	grow(t, host, mainRef, mainRef, "file", 1)
	// Early versions of git and its kin wrote such modes.
	tip = r.git(dir, "commit-tree", "-p", tip, "-m", "c", rawTree(t, dir, "100664 a", file, "040000 b", sound))
	r.git(dir, "push", "origin", tip+":refs/cdx/a")
}

func TestAPushWhoseAnswerIsLostIsLookedUp(t *testing.T) {
	host, r, dir := startHTTP(t)
	for name, lose := range map[string]func(http.ResponseWriter){
		"cut":     func(http.ResponseWriter) { panic(http.ErrAbortHandler) },
		"gateway": func(w http.ResponseWriter) { w.WriteHeader(http.StatusBadGateway) },
	} {
		for _, staysDown := range []bool{false, true} {
			var down atomic.Bool
			host.Intercept(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
				if req.Method == http.MethodPost {
					next.ServeHTTP(httptest.NewRecorder(), req)
					down.Store(staysDown)
				} else if !down.Load() {
					next.ServeHTTP(w, req)
					return
				}
				lose(w)
			})
			lane := fmt.Sprint("refs/cdx/", name, staysDown)
			tip := r.commit(dir, "a", lane)
			out, err := r.try(dir, "git", "push", "origin", "HEAD:"+lane)
			require.Equal(t, tip, host.Ref(t, app, lane))
			if staysDown {
				require.Contains(t, out, "unknown whether the push arrived")
				require.Equal(t, audit.Unknown, r.last(audit.Push).Outcome)
			} else {
				require.NoError(t, err, out)
				require.Equal(t, audit.Accepted, r.last(audit.Push).Outcome)
			}
		}
	}
}
