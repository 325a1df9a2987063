//go:build linux

package main_test

import (
	"archive/tar"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/images/store"
	"github.com/imgtool/imgtool/layers"
)

// aptArchive is an apt archive on loopback whose packages a test can change.
type aptArchive struct {
	dir, url string
}

func newAptArchive(t *testing.T) *aptArchive {
	a := &aptArchive{dir: t.TempDir()}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Del("If-Modified-Since") // tests change the index twice within a second
		r.Header.Del("Range")
		http.FileServer(http.Dir(a.dir)).ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	a.url = server.URL
	a.publish(t)
	return a
}

// publish replaces the archive's packages, each given as "NAME VERSION [DEPENDENCY]". A package
// holds the setuid file /usr/bin/NAME, whose text is the version.
func (a *aptArchive) publish(t *testing.T, packages ...string) {
	var index strings.Builder
	for _, line := range append(packages, "filler 1") {
		fields := append(strings.Fields(line), "bash")
		name, version := fields[0], fields[1]
		control := fmt.Sprintf("Package: %s\nVersion: %s\nArchitecture: all\nDepends: %s\nMaintainer: Test <test@example.com>\nDescription: test\n",
			name, version, fields[2])
		root := tempDirWith(t, "DEBIAN/control", control, "usr/bin/"+name, version)
		require.NoError(t, os.Chmod(filepath.Join(root, "usr/bin", name), os.ModeSetuid|0o755))
		require.NoError(t, os.Chmod(root, 0o755))
		file := name + "_" + version + ".deb"
		mustSucceed(t, withEnv(exec.Command("dpkg-deb", "--build", root, filepath.Join(a.dir, file)), "SOURCE_DATE_EPOCH=1", "PATH="+os.Getenv("PATH")))
		deb, err := os.ReadFile(filepath.Join(a.dir, file))
		require.NoError(t, err)
		fmt.Fprintf(&index, "%sFilename: ./%s\nSize: %d\nSHA256: %x\n\n", control, file, len(deb), sha256.Sum256(deb))
	}
	writeText(t, filepath.Join(a.dir, "Packages"), index.String())
}

// base saves an image like those that users bring, and returns its name. It has Docker's media
// types, a user 1000, a setuid file, apt's lists and an entrypoint. Its lower layers are seat's,
// so every package step is quick.
func (a *aptArchive) base(t *testing.T, seat v1.Image) string {
	file := func(name string, mode int64, text string) layers.Entry {
		return layers.Entry{Header: tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: mode}, Body: []byte(text)}
	}
	own, err := layers.FromEntries([]layers.Entry{
		file("etc/apt/sources.list", 0o644, "deb [trusted=yes] "+a.url+" ./\n"),
		file("etc/passwd", 0o644, "root:x:0:0::/root:/bin/bash\n_apt:x:42:65534::/nonexistent:/bin/false\nubuntu:x:1000:1000::/home/ubuntu:/bin/bash\n"),
		file("etc/group", 0o644, "root:x:0:\nshadow:x:42:\nubuntu:x:1000:\n"),
		file("usr/bin/brought-along", 0o4755, ""),
		file("var/lib/apt/lists/left-over", 0o644, ""),
	})
	require.NoError(t, err)
	lower, err := seat.Layers()
	require.NoError(t, err)
	img, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{User: "ubuntu", Entrypoint: []string{"/bin/false"}, Env: []string{"FROM_BASE=yes"}},
	})
	require.NoError(t, err)
	for _, layer := range []v1.Layer{lower[0], lower[1], own} {
		img, err = mutate.Append(img, mutate.Addendum{Layer: layer, MediaType: types.DockerLayer})
		require.NoError(t, err)
	}
	name := "oci:" + t.TempDir()
	require.NoError(t, store.Save(t.Context(), name, []v1.Image{img}, store.Options{}))
	return name
}
