package engine

import (
	"archive/tar"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/layers"
)

// relayered is an image whose top layer is not the one that its config names.
type relayered struct {
	v1.Image
	top func(v1.Layer) v1.Layer
}

func (r relayered) Layers() ([]v1.Layer, error) {
	all, err := r.Image.Layers()
	all[len(all)-1] = r.top(all[len(all)-1])
	return all, err
}

type storedAs struct {
	v1.Layer
	open func() (io.ReadCloser, error)
}

func (s storedAs) Compressed() (io.ReadCloser, error) { return s.open() }

func testCorruptLayers(t *testing.T, eng Engine) {
	img := withLayer(t, busybox(t), file("genuine", 0o644, ""))
	forged, err := layers.FromEntries([]layers.Entry{file("forged", 0o644, "")})
	require.NoError(t, err)

	_, err = eng.Prepare(t.Context(), relayered{img, func(l v1.Layer) v1.Layer { return storedAs{l, l.Uncompressed} }})
	require.ErrorContains(t, err, "layer 2: its digest is")
	_, err = eng.Prepare(t.Context(), relayered{img, func(v1.Layer) v1.Layer { return forged }})
	require.ErrorContains(t, err, "layer 2: its diff ID is")

	script(t, prepare(t, eng, img), "test -e /genuine && ! test -e /forged", Launch{})

	defer func(limit int64) { maxUnpacked = limit }(maxUnpacked)
	maxUnpacked = 8 << 20
	_, err = eng.Prepare(t.Context(), withLayer(t, img, file("large", 0o644, strings.Repeat("x", 8<<20))))
	require.ErrorContains(t, err, "more than the limit")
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

func TestImageIsUnpackedOnce(t *testing.T) {
	eng := openEngine(t, "runc")
	var opened sync.Mutex
	img := relayered{busybox(t), func(l v1.Layer) v1.Layer {
		return storedAs{l, func() (io.ReadCloser, error) {
			if !opened.TryLock() {
				return nil, errors.New("read a second time")
			}
			return l.Compressed()
		}}
	}}
	prepare(t, eng, withLayer(t, img.Image)) // computes the image's digests, which is not safe in parallel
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
}
