// Package testimage makes small real images for this project's tests, from this machine's git,
// bash and busybox, with no BuildKit. It is test support and no part of imgtool's API.
package testimage

import (
	"archive/tar"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/layers"
	"github.com/imgtool/imgtool/shim/policy"
)

const profile = `PATH=/usr/local/bin:/usr/bin:/bin
export PATH
for script in /etc/profile.d/*.sh; do [ -r "$script" ] && . "$script"; done
`

var plain struct {
	sync.Mutex
	image v1.Image
}

// Plain returns an image with no gate, laid out like Debian: git with its HTTP helpers, bash, curl,
// busybox, and the user agent (1000) with a home and /sandbox/workspaces. It runs as root.
func Plain(t testing.TB) v1.Image {
	t.Helper()
	testenv.Need(t, "git", "bash", "busybox", "curl", "ldd")
	plain.Lock()
	defer plain.Unlock()
	if plain.image == nil {
		plain.image = FromEntries(t, plainEntries(t))
	}
	return plain.image
}

// Gated returns Plain with this checkout's gate and the default policy.
func Gated(t testing.TB) v1.Image {
	t.Helper()
	return WithPolicy(t, policy.Default())
}

// WithPolicy returns Plain with this checkout's gate and the policy.
func WithPolicy(t testing.TB, p policy.Policy) v1.Image {
	t.Helper()
	gateLayer, err := layers.Gate(t.Context(), runtime.GOARCH)
	require.NoError(t, err)
	image, err := layers.Inject(Plain(t), gateLayer, p)
	require.NoError(t, err)
	return image
}

// FromEntries returns an OCI image of one layer for this machine's architecture.
func FromEntries(t testing.TB, entries []layers.Entry) v1.Image {
	t.Helper()
	layer, err := layers.FromEntries(entries)
	require.NoError(t, err)
	image := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	image, err = mutate.ConfigFile(image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Env: []string{"PATH=/usr/local/bin:/usr/bin:/bin", "HOME=/home/agent"}, Cmd: []string{"bash"}},
	})
	require.NoError(t, err)
	image, err = layers.Append(image, layer, "files")
	require.NoError(t, err)
	return image
}

func plainEntries(t testing.TB) []layers.Entry {
	files := &Files{}
	for _, folder := range []string{"bin", "lib", "lib64"} {
		files.Dir("/usr/"+folder, 0o755, 0)
		files.Symlink("/"+folder, "usr/"+folder)
	}
	files.Dir("/tmp", 0o1777, 0)
	files.Dir("/home/agent", 0o755, 1000)
	files.Dir("/sandbox/workspaces", 0o755, 1000)
	files.Dir("/usr/share/git-core/templates", 0o755, 0)
	files.File("/etc/passwd", 0o644, []byte("root:x:0:0::/root:/bin/bash\nagent:x:1000:1000::/home/agent:/bin/bash\n"))
	files.File("/etc/group", 0o644, []byte("root:x:0:\nagent:x:1000:\n"))
	files.File("/etc/profile", 0o644, []byte(profile))

	for _, program := range []string{"/usr/bin/git", "/usr/lib/git-core/git-remote-http", "/bin/bash", "/usr/bin/curl", "/bin/busybox"} {
		files.Program(t, program, underUsr(program))
	}
	files.Symlink("/usr/bin/sh", "bash")
	files.Symlink("/usr/lib/git-core/git-remote-https", "git-remote-http")
	for _, name := range []string{"git", "git-receive-pack", "git-upload-pack"} {
		files.Symlink("/usr/lib/git-core/"+name, "../../bin/git")
	}
	applets, err := exec.Command("busybox", "--list").Output()
	require.NoError(t, err)
	for applet := range strings.FieldsSeq(string(applets)) {
		files.Symlink("/usr/bin/"+applet, "busybox")
	}
	return files.Entries
}

// Files collects a layer's entries. It adds the folders above each one, and keeps the first entry
// of a name.
type Files struct {
	Entries []layers.Entry
	seen    map[string]bool
}

// Dir adds a folder whose user and group are owner.
func (f *Files) Dir(name string, mode int64, owner int) {
	f.add(tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: mode, Uid: owner, Gid: owner}, nil)
}

// File adds a root-owned file.
func (f *Files) File(name string, mode int64, body []byte) {
	f.add(tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: mode}, body)
}

// Symlink adds a symbolic link.
func (f *Files) Symlink(name, target string) {
	f.add(tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target, Mode: 0o777}, nil)
}

var libraryPath = regexp.MustCompile(`(/\S+) \(0x`)

// Program adds one of this machine's programs as name, and its libraries below /usr. The layer
// needs /lib and /lib64 to lead there.
func (f *Files) Program(t testing.TB, source, name string) {
	t.Helper()
	copies := [][2]string{{source, name}}
	listing, _ := exec.Command("ldd", source).Output() // fails for a static program, which has none
	for _, match := range libraryPath.FindAllStringSubmatch(string(listing), -1) {
		copies = append(copies, [2]string{match[1], underUsr(match[1])})
	}
	for _, pair := range copies {
		body, err := os.ReadFile(filepath.Clean(pair[0]))
		require.NoError(t, err)
		f.File(pair[1], 0o755, body)
	}
}

func (f *Files) add(header tar.Header, body []byte) {
	if header.Name == "/" || f.seen[header.Name] {
		return
	}
	if f.seen == nil {
		f.seen = map[string]bool{}
	}
	f.seen[header.Name] = true
	f.Dir(path.Dir(header.Name), 0o755, 0)
	header.Name = header.Name[1:]
	f.Entries = append(f.Entries, layers.Entry{Header: header, Body: body})
}

func underUsr(name string) string { return "/usr" + strings.TrimPrefix(name, "/usr") }
