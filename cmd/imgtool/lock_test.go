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

func (f *buildFixture) locks(t *testing.T) {
	name := "docker://" + f.registry + "/base:stable"
	base := f.image(t, f.base)
	require.NoError(t, store.Save(t.Context(), name, []v1.Image{base}, store.Options{}))
	spec := "base: " + name + "\npackages: [app]\n"
	dir := tempDirWith(t, "images/my.yaml", spec)
	locked := func(args ...string) *exec.Cmd {
		return f.command(dir, append([]string{"build", "images/my.yaml", "--locked"}, args...)...)
	}

	f.archive.publish(t, "app 1 dependency", "dependency 1")
	unlocked := f.mustRun(t, dir, "build", "images/my.yaml").digests()
	assert.Equal(t, "images/my.lock.json\n", f.mustRun(t, dir, "lock", "images/my.yaml").stdout)
	var lock struct {
		Platforms []struct {
			Platform, Base string
			Packages       []struct{ Name, Version, By string }
		}
	}
	require.NoError(t, json.Unmarshal([]byte(readText(t, dir+"/images/my.lock.json")), &lock))
	digest, err := base.Digest()
	require.NoError(t, err)
	assert.Equal(t, "linux/"+runtime.GOARCH, lock.Platforms[0].Platform)
	assert.Equal(t, digest.String(), lock.Platforms[0].Base)
	assert.Contains(t, lock.Platforms[0].Packages, struct{ Name, Version, By string }{"dependency", "1", "packages of my"})
	assert.Greater(t, len(lock.Platforms[0].Packages), 100, "the base's packages too")

	t.Run("outlast newer versions and a moved tag", func(t *testing.T) {
		f.archive.publish(t, "app 1 dependency", "dependency 1", "app 2 dependency", "dependency 2")
		moved, err := mutate.Config(base, v1.Config{Env: []string{"MOVED=yes"}})
		require.NoError(t, err)
		require.NoError(t, store.Save(t.Context(), name, []v1.Image{moved}, store.Options{}))
		require.NoError(t, os.Remove(f.cache+"/imgtool/build/blobs/sha256/"+digest.Hex))
		assert.Equal(t, unlocked, mustSucceed(t, locked()).digests())
	})
	t.Run("say which versions are gone", func(t *testing.T) {
		f.archive.publish(t, "app 2 dependency", "dependency 2")
		f.assertRefused(t, capture(locked("--refresh")), "gone from the archive: app=1 dependency=1;", "run imgtool lock")
	})
	t.Run("are named as stale", func(t *testing.T) {
		f.assertRefused(t, capture(locked("--base", f.base)), "is stale: the base was "+name)
		writeText(t, dir+"/images/my.yaml", "base: "+name+"\npackages: [filler]\n")
		f.assertRefused(t, capture(locked()), "images/my.lock.json is stale: my now asks for filler, my no longer asks for app")
		f.archive.publish(t, "app 1 dependency", "dependency 1")
		writeText(t, dir+"/images/my.yaml", spec+"run: [apt-get update && apt-get install -y filler]\n")
		f.assertRefused(t, capture(locked()), "stale", "installed but not locked: filler=1")
	})
	t.Run("take newer versions when made again", func(t *testing.T) {
		writeText(t, dir+"/images/my.yaml", spec)
		f.mustRun(t, dir, "build", "images/my.yaml")
		f.archive.publish(t, "app 3 dependency", "dependency 3")
		f.mustRun(t, dir, "lock", "images/my.yaml")
		digests := mustSucceed(t, locked()).digests()
		version, err := f.tree(t, f.image(t, dir+"/out/my")).Text(t.Context(), "/usr/bin/dependency")
		require.NoError(t, err)
		assert.Equal(t, "3", version)
		assert.Equal(t, digests, f.mustRun(t, dir, "build", "images/my.yaml").digests(), "a plain build takes the refreshed steps")
	})
}

// lockedDefaultBase bootstraps a locked base that the cache lacks, and then one that needs a
// version which Debian's archive doesn't have.
func (f *buildFixture) lockedDefaultBase(t *testing.T) {
	dir := f.lockDir
	base := regexp.MustCompile(`sha256:(\w+)`).FindStringSubmatch(readText(t, dir+"/seat.lock.json"))[1]
	require.NoError(t, os.Remove(f.cache+"/imgtool/build/blobs/sha256/"+base))
	assert.Equal(t, digestsIn(f.output), f.mustRun(t, dir, "build", "--locked").digests())

	lock := regexp.MustCompile(`sha256:\w{8}`).ReplaceAllString(readText(t, dir+"/seat.lock.json"), "sha256:00000000")
	writeText(t, dir+"/seat.lock.json", regexp.MustCompile(`("name": "sed",\s+"version": )".*"`).ReplaceAllString(lock, `$1"0.1"`))
	f.assertRefused(t, capture(f.command(dir, "build", "seat", "--locked")), "gone from the archive: sed=0.1;")
}
