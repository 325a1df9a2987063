package engine

import (
	"archive/tar"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/layers"
)

// swappedTopLayer is an image whose top layer is not the one that its config names.
type swappedTopLayer struct {
	v1.Image
	top func(v1.Layer) v1.Layer
}

func (r swappedTopLayer) Layers() ([]v1.Layer, error) {
	all, err := r.Image.Layers()
	all[len(all)-1] = r.top(all[len(all)-1])
	return all, err
}

type layerWithBlob struct {
	v1.Layer
	open func() (io.ReadCloser, error)
}

func (s layerWithBlob) Compressed() (io.ReadCloser, error) { return s.open() }

func testCorruptLayers(t *testing.T, eng Engine) {
	img := withLayer(t, busybox(t), file("genuine", 0o644, ""))
	forged, err := layers.FromEntries([]layers.Entry{file("forged", 0o644, "")})
	require.NoError(t, err)

	_, err = eng.Prepare(t.Context(), swappedTopLayer{img, func(l v1.Layer) v1.Layer { return layerWithBlob{l, l.Uncompressed} }})
	require.ErrorContains(t, err, "layer 2: its digest is")
	_, err = eng.Prepare(t.Context(), swappedTopLayer{img, func(v1.Layer) v1.Layer { return forged }})
	require.ErrorContains(t, err, "layer 2: its diff ID is")

	script(t, prepare(t, eng, img), "test -e /genuine && ! test -e /forged", Launch{})

	defer func(limit int64) { maxUnpacked = limit }(maxUnpacked)
	maxUnpacked = 8 << 20
	_, err = eng.Prepare(t.Context(), withLayer(t, img, file("large", 0o644, strings.Repeat("x", 8<<20))))
	require.ErrorContains(t, err, "takes the image past the limit")
}

func TestUnpackingStaysInItsFolder(t *testing.T) {
	eng, outside := openEngine(t, "runc"), t.TempDir()
	victim := filepath.Join(outside, "victim")
	require.NoError(t, os.WriteFile(victim, []byte("whole"), 0o644))
	up := strings.Repeat("../", 20) + outside[1:]
	plain := busybox(t)
	for _, entries := range [][]layers.Entry{
		{file(up+"/victim", 0o644, "changed")},
		{link(tar.TypeSymlink, "out", outside), file("out/victim", 0o644, "changed")},
		{link(tar.TypeSymlink, "out", up), file("out/.wh.victim", 0o644, "")},
		{link(tar.TypeLink, "out", up+"/victim"), file("out", 0o644, "changed")},
	} {
		// Either way in may refuse such a layer or confine it.
		if prepared, err := eng.Prepare(t.Context(), withLayer(t, plain, entries...)); err == nil {
			require.NoError(t, prepared.Close())
		}
		layer, err := layers.FromEntries(entries)
		require.NoError(t, err)
		_, _ = prepare(t, eng, plain).Run(t.Context(), Launch{ScratchLayer: layer})

		body, err := os.ReadFile(victim)
		require.NoError(t, err)
		require.Equal(t, "whole", string(body))
	}
}

// counted returns an image that no engine has seen, and how often its top layer has been read.
func counted(t *testing.T, name string) (v1.Image, *atomic.Int32) {
	img, reads := withLayer(t, busybox(t), file(name, 0o644, "")), &atomic.Int32{}
	_, err := img.Digest() // an image works its digests out on first use, which is not safe in parallel
	require.NoError(t, err)
	return swappedTopLayer{img, func(l v1.Layer) v1.Layer {
		return layerWithBlob{l, func() (io.ReadCloser, error) {
			reads.Add(1)
			return l.Compressed()
		}}
	}}, reads
}

func testReadOnce(t *testing.T, eng Engine) {
	img, reads := counted(t, "counted")
	layer, err := layers.FromEntries([]layers.Entry{file("added", 0o644, "")})
	require.NoError(t, err)
	script(t, prepare(t, eng, img), "test -e /counted -a -e /added", Launch{ScratchLayer: layer})
	assert.EqualValues(t, 1, reads.Load())
}

func TestImageIsUnpackedOnce(t *testing.T) {
	eng := openEngine(t, "runc")
	img, reads := counted(t, "counted")
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() {
			if prepared, err := eng.Prepare(t.Context(), img); assert.NoError(t, err) {
				assert.NoError(t, prepared.Close())
			}
		})
	}
	group.Wait()
	assert.Equal(t, "hello", script(t, prepare(t, eng, img), "cat /etc/motd", Launch{}))
	assert.EqualValues(t, 1, reads.Load())
}

// A sparse file takes a few bytes of a layer and any number on disk.
func TestSparseFilesCountInFull(t *testing.T) {
	eng, dir := openEngine(t, "runc"), t.TempDir()
	defer func(limit int64) { maxUnpacked = limit }(maxUnpacked)
	maxUnpacked = 16 << 20
	img := busybox(t)
	for _, name := range []string{"first", "second"} {
		pack := exec.Command("sh", "-c", `truncate -s 10M $0 && tar --sparse --format=posix -cf $0.tar $0`, name)
		pack.Dir = dir
		require.NoError(t, pack.Run())
		layer, err := tarball.LayerFromFile(filepath.Join(dir, name+".tar"))
		require.NoError(t, err)
		img, err = layers.Append(img, layer, name)
		require.NoError(t, err)
	}
	_, err := eng.Prepare(t.Context(), img)
	require.ErrorContains(t, err, `layer 3: "second" takes the image past the limit`)
}

// Inside a container the cache is often on an overlay, which can't hold another's changes.
func TestCacheOnAnOverlay(t *testing.T) {
	testenv.Engine(t, "runc")
	const script = `mkdir lower upper work cache && mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work overlay cache &&
		XDG_CACHE_HOME=$PWD/cache exec "$0" -test.v -test.run '^Test(Behaviours|LayersStack)AsChild$/^scratch$'`
	child := exec.Command("unshare", "--mount", "sh", "-c", script, os.Args[0])
	child.Dir, child.Env = t.TempDir(), append(os.Environ(), engineVariable+"=runc")
	out, err := child.CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.Contains(t, string(out), "--- PASS: TestBehavioursAsChild/scratch")
	assert.Contains(t, string(out), "--- PASS: TestLayersStackAsChild")
}
