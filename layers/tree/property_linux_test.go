package tree

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/containerd/containerd/v2/pkg/archive"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/imgtool/imgtool/ci/testenv"
)

// randomLayers draws from few names, so that entries often meet. Link targets stay below /zz-*,
// which the machine doesn't have: containerd looks at an absolute target outside its root too.
func randomLayers(seed uint64) []string {
	r := rand.New(rand.NewPCG(seed, 1))
	pick := func(choices ...string) string { return choices[r.IntN(len(choices))] }
	name := func() string {
		return path.Join(pick("zz-a", "zz-b", "zz-c"), pick("", "zz-a", "zz-b"), pick("", "", "zz-a", "zz-b"))
	}
	access := func() string { return " mode=" + pick("0755", "0700", "0777", "04755") + " uid=" + pick("0", "0", "7") }
	var layers, files []string
	for range 2 + r.IntN(3) {
		var entries []string
		for range 1 + r.IntN(6) {
			at := name()
			spelled := pick("", "", "./", "/", "//", "zz-x/../") + at
			switch kind := r.IntN(20); {
			case kind < 6:
				entries = append(entries, "d "+spelled+pick("", "/")+access())
			case kind < 12:
				entries, files = append(entries, "f "+spelled+access()+" "+strconv.Itoa(r.Int())), append(files, at)
			case kind < 15:
				entries = append(entries, "s "+spelled+" "+pick("/", "", "", "../")+name())
			case kind < 16 && len(files) > 0:
				entries = append(entries, "h "+spelled+access()+" "+pick("", "/", "./")+pick(files...))
			case kind < 19:
				entries = append(entries, "f "+path.Join(path.Dir(at), ".wh."+path.Base(at)))
			default:
				entries = append(entries, "f "+path.Join(path.Dir(at), opaqueMarker))
			}
		}
		layers = append(layers, strings.Join(entries, " | "))
	}
	return layers
}

// rareLayers are cases that randomLayers gives only with more seeds than the tests use.
var rareLayers = [][]string{
	{"d zz-b", "s zz-b/zz-a zz-c | f .wh..wh..opq | d zz-b/zz-a/zz-a | f zz-b/.wh..wh..opq"},
}

func described(mode fs.FileMode, uid, crc uint32, target string) string {
	return fmt.Sprintf("%v uid=%d crc=%x %s", mode, uid, crc, target)
}

func onDisk(t *testing.T, root string) map[string]string {
	t.Helper()
	found := map[string]string{}
	require.NoError(t, filepath.Walk(root, func(name string, info fs.FileInfo, err error) error {
		if err != nil || name == root {
			// An overlay lists a whiteout in a folder that has nothing below it, but can't open it.
			return nil //nolint:nilerr // see the comment above
		}
		var contents []byte
		if info.Mode().IsRegular() {
			contents, err = os.ReadFile(name)
		}
		target, _ := os.Readlink(name)
		found[name[len(root):]] = described(info.Mode(), info.Sys().(*syscall.Stat_t).Uid, crc32.ChecksumIEEE(contents), target)
		return err
	}))
	return found
}

func inTree(root *node) map[string]string {
	found := map[string]string{}
	for _, f := range (&Tree{roots: []*node{root}}).Find(func(string, Access) bool { return true }) {
		found[f.Path] = described(f.Mode, f.UID, f.CRC, f.Target)
	}
	return found
}

// compareWith unpacks random images with a real unpacker, which returns "" for one that it refuses.
func compareWith(t *testing.T, scratch string, seeds int, unpacker func(dir string, archives [][]byte) string, agree func(files *Tree, real map[string]string, label string)) {
	t.Helper()
	testenv.NeedRoot(t)
	unix.Umask(0o022)

	compared := 0
	for seed := range seeds {
		layers := randomLayers(uint64(seed))
		if seed < len(rareLayers) {
			layers = rareLayers[seed]
		}
		files, err := new(Reader).Read(t.Context(), imageOf(t, layers...), "")
		if err != nil {
			continue // a refusal is never a false pass
		}
		var archives [][]byte
		for _, layer := range layers {
			archives = append(archives, archiveOf(t, layer))
		}
		dir := filepath.Join(scratch, strconv.Itoa(seed))
		require.NoError(t, os.Mkdir(dir, 0o755))
		if root := unpacker(dir, archives); root != "" {
			agree(files, onDisk(t, root), fmt.Sprintf("seed %d:\n%s", seed, strings.Join(layers, "\n")))
			compared++
		}
	}
	t.Logf("compared %d of %d images", compared, seeds)
	require.Greater(t, compared, seeds/5)
}

func TestTreeIsWhatContainerdUnpacks(t *testing.T) {
	compareWith(t, t.TempDir(), 1500, func(dir string, archives [][]byte) string {
		for _, layer := range archives {
			if _, err := archive.Apply(t.Context(), dir, bytes.NewReader(layer)); err != nil {
				return ""
			}
		}
		return dir
	}, func(files *Tree, real map[string]string, label string) {
		if len(files.roots) > 1 && strings.Contains(label, opaqueMarker) {
			sameOrDisputed(t)(files, real, label) // see hideLower
		} else {
			require.Equal(t, real, inTree(files.roots[0]), label)
		}
	})
}

// sameOrDisputed checks what verification relies on: a path with no Dispute leads to the same file
// on any runtime.
func sameOrDisputed(t *testing.T) func(*Tree, map[string]string, string) {
	t.Helper()
	return func(files *Tree, real map[string]string, label string) {
		ours := inTree(files.roots[0])
		for _, names := range []map[string]string{real, ours} {
			for name := range names {
				if files.Resolve(name).Dispute == nil {
					require.Equal(t, real[name], ours[name], "%s in %s", name, label)
				}
			}
		}
	}
}

func TestUndisputedPathsAreWhatOverlayfsShows(t *testing.T) {
	testenv.NeedRoot(t)
	// The thread's mounts are its own, and end with the test.
	runtime.LockOSThread()
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		testenv.Missing(t, "needs a mount namespace: %v", err)
	}
	require.NoError(t, unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
	scratch := t.TempDir()
	require.NoError(t, unix.Mount("tmpfs", scratch, "tmpfs", 0, ""))
	defer func() { require.NoError(t, unix.Unmount(scratch, unix.MNT_DETACH)) }()

	compareWith(t, scratch, 1500, func(dir string, archives [][]byte) string {
		var lowers []string
		for i, layer := range archives {
			folder := filepath.Join(dir, strconv.Itoa(i))
			require.NoError(t, os.Mkdir(folder, 0o755))
			if _, err := archive.Apply(t.Context(), folder, bytes.NewReader(layer),
				archive.WithConvertWhiteout(archive.OverlayConvertWhiteout), archive.WithParents(lowers)); err != nil {
				return ""
			}
			lowers = slices.Insert(lowers, 0, folder)
		}
		root := filepath.Join(dir, "root")
		require.NoError(t, os.Mkdir(root, 0o755))
		require.NoError(t, unix.Mount("overlay", root, "overlay", 0, "lowerdir="+strings.Join(lowers, ":")))
		return root
	}, sameOrDisputed(t))
}

func TestUndisputedPathsAreWhatUmociUnpacks(t *testing.T) {
	testenv.Need(t, "umoci")
	compareWith(t, t.TempDir(), 200, func(dir string, archives [][]byte) string {
		image := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
		image, err := mutate.ConfigFile(image, &v1.ConfigFile{OS: "linux", RootFS: v1.RootFS{Type: "layers"}})
		require.NoError(t, err)
		for _, layer := range archives {
			image, err = mutate.AppendLayers(image, static.NewLayer(layer, types.OCIUncompressedLayer))
			require.NoError(t, err)
		}
		folder, err := layout.Write(filepath.Join(dir, "image"), empty.Index)
		require.NoError(t, err)
		require.NoError(t, folder.AppendImage(image, layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": "latest"})))
		root := filepath.Join(dir, "root")
		if exec.Command("umoci", "raw", "unpack", "--image", string(folder), root).Run() != nil {
			return ""
		}
		return root
	}, sameOrDisputed(t))
}

func TestMethodsAgreeUnlessAnEntryIsDivergent(t *testing.T) {
	ordinary := 0
	for seed := range uint64(5000) {
		layers := randomLayers(seed)
		files, err := new(Reader).Read(t.Context(), imageOf(t, layers...), "")
		if err != nil || len(files.roots) > 1 {
			continue
		}
		ordinary++
		for _, m := range []method{umociStyle, overlayStyle} {
			u, err := unpack(files.Layers, m)
			require.NoError(t, err)
			require.Equal(t, inTree(files.roots[0]), inTree(u.root), "method %d, seed %d:\n%s", m, seed, strings.Join(layers, "\n"))
		}
	}
	require.Greater(t, ordinary, 100)
}
