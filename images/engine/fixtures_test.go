package engine

import (
	"archive/tar"
	"bufio"
	"bytes"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/ci/testimage"
	"github.com/imgtool/imgtool/layers"
)

func file(name string, mode int64, body string) layers.Entry {
	return layers.Entry{Header: tar.Header{Name: name, Mode: mode}, Body: []byte(body)}
}

func link(kind byte, name, target string) layers.Entry {
	return layers.Entry{Header: tar.Header{Typeflag: kind, Name: name, Linkname: target}}
}

// busybox returns an image that runs its command as a shell script, as user 1000.
func busybox(t testing.TB) v1.Image {
	t.Helper()
	testenv.Need(t, "busybox")
	path, _ := exec.LookPath("busybox")
	program, err := os.ReadFile(path)
	require.NoError(t, err)
	img := testimage.FromEntries(t, []layers.Entry{
		file("bin/sh", 0o755, string(program)),
		file("etc/passwd", 0o644, "root:x:0:0::/root:/bin/sh\nagent:x:1000:1000::/home/agent:/bin/sh\n"),
		file("etc/motd", 0o644, "hello\n"),
		{Header: tar.Header{Typeflag: tar.TypeDir, Name: "home/agent/", Mode: 0o755, Uid: 1000, Gid: 1000}},
	})
	img, err = mutate.Config(img, v1.Config{
		Entrypoint: []string{"/bin/sh", "-c"}, Cmd: []string{"echo default"}, User: "1000:1000",
		Env: []string{"KEPT=image", "REPLACED=image"}, WorkingDir: "/made/on/demand",
	})
	require.NoError(t, err)
	return img
}

func withLayer(t testing.TB, img v1.Image, entries ...layers.Entry) v1.Image {
	t.Helper()
	layer, err := layers.FromEntries(entries)
	require.NoError(t, err)
	img, err = layers.Append(img, layer, "test")
	require.NoError(t, err)
	return img
}

func openEngine(t testing.TB, name string) Engine {
	t.Helper()
	testenv.Engine(t, name)
	t.Setenv("XDG_CACHE_HOME", filepath.Join(t.TempDir(), "a,b:c"))
	eng, err := Open(t.Context(), name)
	require.NoError(t, err)
	return eng
}

func prepare(t testing.TB, eng Engine, img v1.Image) Prepared {
	t.Helper()
	prepared, err := eng.Prepare(t.Context(), img)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, prepared.Close()) })
	return prepared
}

// script returns what a script prints, and requires it to succeed.
func script(t testing.TB, p Prepared, text string, l Launch) string {
	t.Helper()
	var out, stderr bytes.Buffer
	l.Command, l.Stdout, l.Stderr = []string{text}, &out, &stderr
	code, err := p.Run(t.Context(), l)
	require.NoError(t, err)
	require.Zero(t, code, "%s%s", &out, &stderr)
	return strings.TrimSpace(out.String())
}

// onFirstLine returns a writer that calls do once the container has printed a line.
func onFirstLine(t testing.TB, do func()) io.Writer {
	reader, writer := io.Pipe()
	t.Cleanup(func() { _ = writer.Close() })
	go func() {
		if bufio.NewScanner(reader).Scan() {
			do()
		}
		_, _ = io.Copy(io.Discard, reader)
	}()
	return writer
}

// inventory lists what an engine holds for launches, and the mounts that they could leave.
func inventory(t testing.TB, name string) string {
	t.Helper()
	script := `$0 ps --all --quiet; $0 images --all --quiet | sort; $0 volume ls --quiet; $0 network ls --quiet`
	if name == "runc" {
		script = `cache=${XDG_CACHE_HOME:-$HOME/.cache}; ls "$cache/imgtool/unpacked/scratch"; grep -F "$cache" /proc/[0-9]*/mountinfo`
	}
	out, _ := exec.Command("sh", "-c", script, name).Output()
	return string(out)
}
