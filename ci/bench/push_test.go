package bench

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/upstream"
)

// BenchmarkFirstPush times the first push of a keeper that has just started.
func BenchmarkFirstPush(b *testing.B) {
	host := upstream.Start(b)
	host.Create(b, "app")
	address, origin := host.HTTP("app"), host.Dir("app")
	keeperHistory(b, origin, "refs/heads/main", 100_000, 1, 64)
	upstream.Git(b, origin, "config", "gc.auto", "0")
	var downloaded atomic.Int64
	host.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if strings.HasSuffix(r.URL.Path, "/git-upload-pack") {
			w = countingWriter{w, &downloaded}
		}
		next.ServeHTTP(w, r)
	})
	request := http.Request{Header: http.Header{}}
	request.SetBasicAuth(upstream.User, upstream.Password)
	direct := append(upstream.Env(), "GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=http.extraHeader",
		"GIT_CONFIG_VALUE_0=Authorization: "+request.Header.Get("Authorization"))

	dir, lanes := b.TempDir(), 0
	keeperClient(b, direct, dir, "git", "clone", "-q", "--depth=1", address, ".")
	push := func(env []string) time.Duration {
		// An earlier lane would tell the client what upstream has.
		for ref := range strings.FieldsSeq(upstream.Git(b, origin, "for-each-ref", "--format=%(refname)", "refs/cdx")) {
			upstream.Git(b, origin, "update-ref", "-d", ref)
		}
		lanes++
		require.NoError(b, os.WriteFile(filepath.Join(dir, "README"), fmt.Append(nil, lanes), 0o600))
		upstream.Git(b, dir, "reset", "-q", "origin/main")
		upstream.Git(b, dir, "commit", "-qam", "work")
		return timed(func() { keeperClient(b, env, dir, "git", "push", "-q", address, fmt.Sprint("HEAD:refs/cdx/", lanes)) })
	}
	measure := func(name, rules string) {
		var ours, theirs []time.Duration
		downloaded.Store(0)
		for range 5 {
			_, through := keeperProcess(b, rules+"repositories: [{url: '"+address+"', credential: {file: '"+host.PasswordFile+"'}}]")
			ours, theirs = append(ours, push(through)), append(theirs, push(direct))
		}
		holdTimes(b, name, 4, median(ours), median(theirs))
		hold(b, name+"-download", "KB", 64, float64(downloaded.Load())/1e3/float64(len(ours)))
	}
	const protecting = "git: {protected_paths: [.github/workflows/**]}\n"
	measure("first-push", "")
	measure("protected-paths", protecting)

	// A client that knows none of upstream's tips sends all that it has, with or without a keeper.
	shallow := dir
	dir = b.TempDir()
	keeperClient(b, direct, dir, "git", "clone", "-q", address, ".")
	keeperHistory(b, origin, "refs/heads/main", 10, 1, 64)
	measure("main-moved-full-clone", protecting)
	dir = shallow
	measure("main-moved", protecting)

	var tags strings.Builder
	for i, id := range strings.Fields(upstream.Git(b, origin, "rev-list", "-50000", "main~11")) {
		fmt.Fprintf(&tags, "%s refs/tags/v%05d\n", id, i)
	}
	require.NoError(b, os.WriteFile(filepath.Join(origin, "packed-refs"), []byte(tags.String()), 0o600))
	upstream.Git(b, origin, "pack-refs", "--all")
	measure("tags", "")
	measure("tags-protected-paths", protecting)
}

type countingWriter struct {
	http.ResponseWriter
	size *atomic.Int64
}

func (c countingWriter) Write(p []byte) (int, error) {
	c.size.Add(int64(len(p)))
	return c.ResponseWriter.Write(p)
}
