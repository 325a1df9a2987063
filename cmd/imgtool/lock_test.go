//go:build linux

package main_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/images/store"
)

func lockText(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

func (r *buildRig) locks(t *testing.T) {
	name := "docker://" + r.registry + "/base:stable"
	base := r.image(t, r.base)
	require.NoError(t, store.Save(t.Context(), name, []v1.Image{base}, store.Options{}))
	spec := "base: " + name + "\npackages: [app]\n"
	dir := buildFolder(t, "images/my.yaml", spec)
	locked := func(args ...string) *exec.Cmd {
		return r.command(dir, append([]string{"build", "images/my.yaml", "--locked"}, args...)...)
	}

	r.archive.offer(t, "app 1 dependency", "dependency 1")
	unlocked := r.ok(t, dir, "build", "images/my.yaml").digests()
	assert.Equal(t, "images/my.lock.json\n", r.ok(t, dir, "lock", "images/my.yaml").stdout)
	var lock struct {
		Platforms []struct {
			Platform, Base string
			Packages       []struct{ Name, Version, By string }
		}
	}
	require.NoError(t, json.Unmarshal([]byte(lockText(t, dir+"/images/my.lock.json")), &lock))
	digest, err := base.Digest()
	require.NoError(t, err)
	assert.Equal(t, "linux/"+runtime.GOARCH, lock.Platforms[0].Platform)
	assert.Equal(t, digest.String(), lock.Platforms[0].Base)
	assert.Contains(t, lock.Platforms[0].Packages, struct{ Name, Version, By string }{"dependency", "1", "packages of my"})
	assert.Greater(t, len(lock.Platforms[0].Packages), 100, "the base's packages too")

	t.Run("outlast newer versions and a moved tag", func(t *testing.T) {
		r.archive.offer(t, "app 1 dependency", "dependency 1", "app 2 dependency", "dependency 2")
		moved, err := mutate.Config(base, v1.Config{Env: []string{"MOVED=yes"}})
		require.NoError(t, err)
		require.NoError(t, store.Save(t.Context(), name, []v1.Image{moved}, store.Options{}))
		require.NoError(t, os.Remove(r.cache+"/imgtool/build/blobs/sha256/"+digest.Hex))
		assert.Equal(t, unlocked, buildOK(t, locked()).digests())
	})
	t.Run("say which versions are gone", func(t *testing.T) {
		r.archive.offer(t, "app 2 dependency", "dependency 2")
		r.refuses(t, buildRun(locked("--refresh")), "gone from the archive: app=1 dependency=1;", "run imgtool lock")
	})
	t.Run("are named as stale", func(t *testing.T) {
		r.refuses(t, buildRun(locked("--base", r.base)), "is stale: the base was "+name)
		buildWrite(t, dir+"/images/my.yaml", "base: "+name+"\npackages: [filler]\n")
		r.refuses(t, buildRun(locked()), "images/my.lock.json is stale: my now asks for filler, my no longer asks for app")
		r.archive.offer(t, "app 1 dependency", "dependency 1")
		buildWrite(t, dir+"/images/my.yaml", spec+"run: [apt-get update && apt-get install -y filler]\n")
		r.refuses(t, buildRun(locked()), "stale", "installed but not locked: filler=1")
	})
	t.Run("move on when made again", func(t *testing.T) {
		buildWrite(t, dir+"/images/my.yaml", spec)
		r.ok(t, dir, "build", "images/my.yaml")
		r.archive.offer(t, "app 3 dependency", "dependency 3")
		r.ok(t, dir, "lock", "images/my.yaml")
		digests := buildOK(t, locked()).digests()
		version, err := r.tree(t, r.image(t, dir+"/out/my")).Text(t.Context(), "/usr/bin/dependency")
		require.NoError(t, err)
		assert.Equal(t, "3", version)
		assert.Equal(t, digests, r.ok(t, dir, "build", "images/my.yaml").digests(), "a plain build takes the refreshed steps")
	})
}

// lockedDefaultBase bootstraps a locked base that the cache lacks, then one that the archive has left behind.
func (r *buildRig) lockedDefaultBase(t *testing.T) {
	dir := r.locked
	base := regexp.MustCompile(`sha256:(\w+)`).FindStringSubmatch(lockText(t, dir+"/seat.lock.json"))[1]
	require.NoError(t, os.Remove(r.cache+"/imgtool/build/blobs/sha256/"+base))
	assert.Equal(t, buildDigests(r.printed), r.ok(t, dir, "build", "--locked").digests())

	lock := regexp.MustCompile(`sha256:\w{8}`).ReplaceAllString(lockText(t, dir+"/seat.lock.json"), "sha256:00000000")
	buildWrite(t, dir+"/seat.lock.json", regexp.MustCompile(`("name": "sed",\s+"version": )".*"`).ReplaceAllString(lock, `$1"0.1"`))
	r.refuses(t, buildRun(r.command(dir, "build", "seat", "--locked")), "gone from the archive: sed=0.1;")
}
