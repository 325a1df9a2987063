package engine

import (
	"archive/tar"
	"bytes"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/ci/testimage"
	"github.com/imgtool/imgtool/internal/cache"
	"github.com/imgtool/imgtool/layers"
)

func runOnce(t *testing.T, eng Engine, img v1.Image, text string) string {
	t.Helper()
	prepared, err := eng.Prepare(t.Context(), img)
	require.NoError(t, err)
	defer func() { require.NoError(t, prepared.Close()) }()
	return script(t, prepared, text, Launch{})
}

func testKnownLayersAreNotRead(t *testing.T, eng Engine) {
	img, reads := counted(t, "shared")
	runOnce(t, eng, img, "test -e /shared")
	runOnce(t, eng, img, "test -e /shared")
	runOnce(t, eng, withLayer(t, img, file(".wh.shared", 0, "")), "! test -e /shared")
	assert.EqualValues(t, 1, reads.Load())
}

// testLayersStack covers what a layer can do to those below it, whose folders stay as they are.
func testLayersStack(t *testing.T, eng Engine) {
	base := testimage.WithLayer(t, busybox(t), "d own mode=0750 uid=1000 | f own/a | f own/b | s link own | d old | f old/a")
	top := testimage.WithLayer(t, base, "f link/c | c own/a | h twin mode=0700 own/b | f old/.wh..wh..opq | f old/b")
	const show = `echo $(stat -c '%a %u' /own /own/b) /own/* /old/*`
	assert.Equal(t, "750 1000 700 0 /own/b /own/c /old/b", runOnce(t, eng, top, show))
	assert.Equal(t, "750 1000 755 0 /own/a /own/b /old/a", runOnce(t, eng, base, show))
}

func TestLayersStackAsChild(t *testing.T) {
	eng, err := Open(t.Context(), "runc")
	require.NoError(t, err)
	testLayersStack(t, eng)
}

func TestMoreLayersThanAnOverlayTakes(t *testing.T) {
	eng, img := openEngine(t, "runc"), busybox(t)
	for i := range 130 {
		img = withLayer(t, img, file("n/"+strconv.Itoa(i), 0o644, ""))
	}
	assert.Equal(t, "130", runOnce(t, eng, img, "ls /n | wc -l"))
}

func TestLostFilesAreMendedOrNamed(t *testing.T) {
	eng, img := openEngine(t, "runc"), withLayer(t, busybox(t), file("top", 0o644, ""))
	early := prepare(t, eng, img)
	script(t, early, "true", Launch{})
	require.NoError(t, os.Remove(early.(*runcImage).folders[0].Path+"/rootfs/etc/motd"))
	_, err := early.Run(t.Context(), Launch{Command: []string{"cat /etc/motd"}})
	require.ErrorIs(t, err, errCacheDamaged)
	assert.Equal(t, "hello", runOnce(t, eng, img, "cat /top /etc/motd"))
}

func keptTag(p Prepared) string { return p.(*loadedImage).kept.held[0].Value.Tag }

func engineDoes(t *testing.T, eng Engine, stdin io.Reader, args ...string) {
	t.Helper()
	cmd := exec.Command(eng.Name(), args...)
	cmd.Stdin = stdin
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
}

func testTagIsNotTrusted(t *testing.T, eng Engine) {
	img := withLayer(t, busybox(t), file("which", 0o644, "genuine"))
	tag := keptTag(prepare(t, eng, img))
	other := prepare(t, eng, withLayer(t, img, file("which", 0o644, "other")))
	engineDoes(t, eng, nil, "tag", tag, tag+"-aside")
	engineDoes(t, eng, nil, "tag", keptTag(other), tag)
	assert.Equal(t, "genuine", runOnce(t, eng, img, "cat /which"))
}

func testRemovedImageIsLoadedAgain(t *testing.T, eng Engine) {
	img := withLayer(t, busybox(t), file("removed", 0o644, "back"))
	layer, err := layers.FromEntries([]layers.Entry{file("added", 0o644, "")})
	require.NoError(t, err)
	prepared := prepare(t, eng, img)
	for _, l := range []Launch{{}, {ScratchLayer: layer}} {
		engineDoes(t, eng, nil, "rmi", keptTag(prepared))
		assert.Equal(t, "back", script(t, prepared, "cat /removed", l))
	}
	assert.Equal(t, "back", runOnce(t, eng, img, "cat /removed"))
}

func testLoadedImagesAreBounded(t *testing.T, eng Engine) {
	for i := range maxLoadedImages + 1 {
		img := testimage.FromEntries(t, []layers.Entry{file(strconv.Itoa(i), 0o644, "")})
		prepared, err := eng.Prepare(t.Context(), img)
		require.NoError(t, err)
		require.NoError(t, prepared.Close())
	}
	tags, err := eng.(*client).keptTags(t.Context())
	require.NoError(t, err)
	assert.Len(t, tags, maxLoadedImages)
}

func testWithoutCache(t *testing.T, eng Engine) {
	t.Setenv("XDG_CACHE_HOME", os.DevNull)
	assert.Equal(t, "hello", runOnce(t, eng, busybox(t), "cat /etc/motd"))
}

func TestPruneLeavesWhatIsInUse(t *testing.T) {
	testenv.Podman(t)
	testenv.Docker(t)
	root := filepath.Join(t.TempDir(), "imgtool")
	t.Setenv("XDG_CACHE_HOME", filepath.Dir(root))
	for _, folder := range []string{"idle", "busy", "unpacked/images/earlier"} {
		require.NoError(t, os.MkdirAll(filepath.Join(root, folder), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(root, folder, "file"), []byte("text"), 0o600))
	}
	_, err := cache.Path("busy", "file")
	require.NoError(t, err)
	var inUse []Prepared
	for _, name := range []string{"runc", "podman", "docker"} {
		eng, err := Open(t.Context(), name)
		require.NoError(t, err)
		runOnce(t, eng, withLayer(t, busybox(t), file("idle", 0o644, "")), "true")
		prepared, err := eng.Prepare(t.Context(), busybox(t))
		require.NoError(t, err)
		inUse = append(inUse, prepared)
		if name != "runc" {
			var empty bytes.Buffer
			require.NoError(t, tar.NewWriter(&empty).Close())
			engineDoes(t, eng, &empty, "import", "-", "localhost/imgtool-cache-another:tag")
			defer engineDoes(t, eng, nil, "rmi", "localhost/imgtool-cache-another:tag")
		}
	}
	listed := func() string {
		all, err := ListCache(t.Context())
		require.NoError(t, err)
		var names []string
		for _, c := range all {
			assert.Positive(t, c.Bytes)
			names = append(names, c.Engine+strings.TrimPrefix(strings.Split(c.Name, "-cache-")[0], root))
		}
		return strings.ReplaceAll(strings.Join(names, " "), "localhost/imgtool", "")
	}
	assert.Equal(t, "/busy /idle /loaded /podman-info /unpacked podman podman docker docker", listed())
	require.NoError(t, PruneCache(t.Context()))
	assert.Equal(t, "/busy /loaded /podman-info /unpacked podman docker", listed())
	for _, prepared := range inUse {
		assert.Equal(t, "hello", script(t, prepared, "cat /etc/motd", Launch{}))
		require.NoError(t, prepared.Close())
	}
	require.NoError(t, PruneCache(t.Context()))
	assert.Equal(t, "/busy /podman-info", listed(), "this process still uses these")
}

// TestPruneAsChild follows the other tests of an ordinary user, whose files are in the cache.
func TestPruneAsChild(t *testing.T) {
	t.Setenv("DOCKER_HOST", "unix://"+t.TempDir()+"/absent")
	root, err := cache.Path()
	require.NoError(t, err)
	const fill = `mkdir -m 700 "$0" && echo text >"$0/file" && chown -R 5:5 "$0"`
	require.NoError(t, os.Mkdir(root+"/foreign", 0o700))
	out, err := exec.Command("unshare", "--map-auto", "--map-root-user", "sh", "-c", fill, root+"/foreign/state").CombinedOutput()
	require.NoError(t, err, "%s", out)
	all, err := ListCache(t.Context())
	require.NoError(t, err)
	assert.Contains(t, all, Cached{Name: root + "/foreign", Bytes: 5})

	require.NoError(t, PruneCache(t.Context()))
	all, err = ListCache(t.Context())
	require.NoError(t, err)
	assert.Empty(t, all)
}
