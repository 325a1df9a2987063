package store

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
)

// withIndex saves the images and replaces index.json's entries with what edit makes of theirs.
func withIndex(t *testing.T, images []v1.Image, edit func(dir string, entries []v1.Descriptor) []v1.Descriptor) string {
	dir := t.TempDir()
	for i, image := range images {
		saveTo(t, "oci:"+dir+":"+strconv.Itoa(i), image)
	}
	index := must(existingIndex(dir))
	for i := range index.Manifests {
		index.Manifests[i].Annotations = nil
	}
	index.Manifests = edit(dir, index.Manifests)
	require.NoError(t, os.WriteFile(filepath.Join(dir, indexFile), must(json.Marshal(index)), 0o644))
	return dir
}

func addJSON(t *testing.T, dir string, mediaType types.MediaType, value any) v1.Descriptor {
	data := must(json.Marshal(value))
	entry := blobOf(mediaType, data).Descriptor
	require.NoError(t, os.WriteFile(filepath.Join(dir, blobPath(entry.Digest)), data, 0o644))
	return entry
}

func TestOnlyAnUnknownPlatformIsAnAttestation(t *testing.T) {
	images := []v1.Image{randomImage("amd64"), randomImage("arm64"), randomImage("unknown")}
	dir := withIndex(t, images, func(_ string, entries []v1.Descriptor) []v1.Descriptor {
		entries[1].Platform = &v1.Platform{OS: "linux", Architecture: "arm64"}
		entries[1].Annotations = map[string]string{"vnd.docker.reference.type": "attestation-manifest"}
		entries[2].Platform = &v1.Platform{OS: "unknown", Architecture: "unknown"}
		return entries
	})
	assert.Len(t, openAll(t, dir, ""), 2)
}

func TestAnEntryIsAnImageIfItHasAFileSystemLayer(t *testing.T) {
	odd := randomImage("amd64")
	for layerType, want := range map[types.MediaType]int{types.OCILayer: 2, "application/spdx+json": 1} {
		dir := withIndex(t, []v1.Image{randomImage("arm64"), odd}, func(dir string, entries []v1.Descriptor) []v1.Descriptor {
			manifest := must(odd.Manifest()).DeepCopy()
			manifest.Config.MediaType = "application/octet-stream"
			manifest.Layers[0].MediaType, manifest.Layers[1].MediaType = layerType, layerType
			return []v1.Descriptor{entries[0], addJSON(t, dir, entries[1].MediaType, manifest)}
		})
		assert.Len(t, openAll(t, dir, ""), want, layerType)
	}
}

func TestDamagedMetadataIsCorrupt(t *testing.T) {
	image := randomImage("amd64")
	manifest := must(image.Manifest())
	for want, damage := range map[string]func(dir string, entry *v1.Descriptor){
		"reading the manifest: corrupt image": func(dir string, entry *v1.Descriptor) {
			require.NoError(t, os.WriteFile(filepath.Join(dir, blobPath(entry.Digest)), bytes.ToUpper(must(image.RawManifest())), 0o644))
		},
		"reading the config: corrupt image": func(dir string, _ *v1.Descriptor) {
			changed := bytes.Replace(must(image.RawConfigFile()), []byte("amd64"), []byte("arm64"), 1)
			require.NoError(t, os.WriteFile(filepath.Join(dir, blobPath(manifest.Config.Digest)), changed, 0o644))
		},
		"is missing": func(dir string, _ *v1.Descriptor) {
			require.NoError(t, os.Remove(filepath.Join(dir, blobPath(manifest.Config.Digest))))
		},
		"digest or size": func(_ string, entry *v1.Descriptor) { entry.Size++ },
		"but its config says": func(_ string, entry *v1.Descriptor) {
			entry.Platform = &v1.Platform{OS: "linux", Architecture: "arm64"}
		},
		"lists 1 layers and its config 2": func(dir string, entry *v1.Descriptor) {
			short := manifest.DeepCopy()
			short.Layers = short.Layers[:1]
			*entry = addJSON(t, dir, entry.MediaType, short)
		},
		"both an index and an image": func(dir string, entry *v1.Descriptor) {
			*entry = addJSON(t, dir, entry.MediaType, map[string]any{"config": manifest.Config, "layers": manifest.Layers, "manifests": []any{entry}})
		},
	} {
		err := openError(t, withIndex(t, []v1.Image{image}, func(dir string, entries []v1.Descriptor) []v1.Descriptor {
			damage(dir, &entries[0])
			return entries
		}))
		assert.ErrorIs(t, err, ErrCorrupt, want)
		assert.ErrorContains(t, err, want)
	}
}

func TestMetadataPastALimitIsRefused(t *testing.T) {
	for want, grow := range map[string]func(dir string, entry v1.Descriptor) v1.Descriptor{
		"limit of 8 MiB": func(_ string, entry v1.Descriptor) v1.Descriptor {
			entry.Size = 1 << 40
			return entry
		},
		"limit of 256 manifests": func(dir string, entry v1.Descriptor) v1.Descriptor {
			for range 9 {
				entry = addJSON(t, dir, types.OCIImageIndex, v1.IndexManifest{Manifests: slices.Repeat([]v1.Descriptor{entry}, 10)})
			}
			return entry
		},
	} {
		err := openError(t, withIndex(t, []v1.Image{randomImage("amd64")}, func(dir string, entries []v1.Descriptor) []v1.Descriptor {
			return []v1.Descriptor{grow(dir, entries[0])}
		}))
		assert.ErrorContains(t, err, want)
		assert.NotErrorIs(t, err, ErrCorrupt)
	}
}

func TestANonImageIsExplained(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.Mkdir("folder", 0o755))
	require.NoError(t, os.WriteFile("text", bytes.Repeat([]byte("text\n"), 500), 0o644))
	require.NoError(t, os.WriteFile("empty", nil, 0o644))
	for image, want := range map[string]string{
		"folder": "no OCI layout", "out/nothing": "no such file or folder", "oci:text": "it is a file",
		"oci-archive:folder": "it is a folder", "text": "no tar archive", "empty": "holds no image", "docker-archive:gone": "no such file",
	} {
		assert.ErrorContains(t, openError(t, image), want, image)
	}
}

func TestAnArchiveCutAnywhereIsRefused(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, kind := range []string{"oci-archive:", "docker-archive:"} {
		saveTo(t, kind+"whole", randomImage("amd64"))
		whole := must(os.ReadFile("whole"))
		for size := 256; size < len(bytes.TrimRight(whole, "\x00")); size += 256 {
			require.NoError(t, os.WriteFile("cut", whole[:size], 0o644))
			assert.ErrorContains(t, openError(t, kind+"cut"), "cut short", size)
		}
	}
}

// joinArchives writes one archive with the members of all.
func joinArchives(t *testing.T, joined string, archives ...string) {
	var all bytes.Buffer
	out := tar.NewWriter(&all)
	for _, archive := range archives {
		reader := tar.NewReader(bytes.NewReader(must(os.ReadFile(archive))))
		for header, err := reader.Next(); err == nil; header, err = reader.Next() {
			require.NoError(t, out.WriteHeader(header))
			must(io.Copy(out, reader))
		}
	}
	require.NoError(t, out.Close())
	require.NoError(t, os.WriteFile(joined, all.Bytes(), 0o644))
}

func TestAnArchiveThatEnginesReadDifferentlyIsRefused(t *testing.T) {
	t.Chdir(t.TempDir())
	image := randomImage("amd64")
	saveTo(t, "oci-archive:oci", image)
	saveTo(t, "docker-archive:same", image)
	saveTo(t, "docker-archive:other", randomImage("amd64"))

	joinArchives(t, "new-save", "oci", "same")
	assertSameContents(t, image, openAll(t, "docker-archive:new-save", ""))
	joinArchives(t, "two-faced", "oci", "other")
	assert.ErrorContains(t, openError(t, "docker-archive:two-faced"), "name different images")
	joinArchives(t, "repeated", "other", "same")
	assert.ErrorContains(t, openError(t, "docker-archive:repeated"), `holds "manifest.json" twice`)
}

func TestAWrongPassword(t *testing.T) {
	host := testenv.Registry(t, "secret")
	first := randomImage("amd64")
	image := saveTo(t, host+"/app", first)
	testenv.Login(t, host, "wrong")
	assert.ErrorContains(t, openError(t, image), "run docker login "+host)
	assert.ErrorContains(t, Save(t.Context(), image, []v1.Image{randomImage("amd64")}, Options{}), "run docker login "+host)

	testenv.Login(t, host, "secret")
	assertSameContents(t, first, openAll(t, image, ""))
	assert.ErrorContains(t, openError(t, image+":gone"), "check the name and tag")
}

func TestABadBlobIsCorruptButADroppedConnectionIsNot(t *testing.T) {
	host, image := testenv.Registry(t, ""), randomImage("amd64")
	saveTo(t, host+"/app", image)
	layer := must(image.Manifest()).Layers[0]
	upstream := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: host})

	for want, test := range map[string]struct {
		status, bytes int
		corrupt       bool
	}{
		"dropped the connection": {http.StatusOK, 100, false},
		"doesn't match":          {http.StatusOK, int(layer.Size), true},
		"is missing":             {http.StatusNotFound, int(layer.Size), true},
	} {
		proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if !strings.HasSuffix(r.URL.Path, layer.Digest.Hex) {
				upstream.ServeHTTP(w, r)
				return
			}
			w.Header().Set("Content-Length", strconv.FormatInt(layer.Size, 10))
			w.WriteHeader(test.status)
			_, _ = w.Write(make([]byte, test.bytes))
		}))
		destination := filepath.Join(t.TempDir(), "out")
		err := Save(t.Context(), destination, openAll(t, proxy.Listener.Addr().String()+"/app", ""), Options{})
		proxy.Close()
		assert.ErrorContains(t, err, want)
		assert.Equal(t, test.corrupt, strings.Contains(err.Error(), ErrCorrupt.Error()), want)
		assert.NotErrorIs(t, err, io.ErrUnexpectedEOF)
		assert.NoDirExists(t, destination)
	}
}
