package nix

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testnix"
	"github.com/imgtool/imgtool/images/internal/blobs"
)

func TestLayersOfARealStore(t *testing.T) {
	root := testnix.Store(t)
	c := command{dir: testnix.Packages(t), system: testnix.System, progress: io.Discard}
	closureOf := func(t *testing.T, installable string) []Path {
		roots, err := c.realise(t.Context(), []string{installable}, filepath.Join(t.TempDir(), "link"))
		require.NoError(t, err)
		closure, err := c.closure(t.Context(), roots)
		require.NoError(t, err)
		return closure
	}
	newCache := func(t *testing.T) *blobs.Cache {
		cache, err := blobs.Open(t.TempDir())
		require.NoError(t, err)
		return cache
	}

	t.Run("every kind of file is normalised", func(t *testing.T) {
		closure := closureOf(t, ".#oddities")
		layer, err := c.layer(t.Context(), newCache(t), closure)
		require.NoError(t, err)
		stream, err := layer.Uncompressed()
		require.NoError(t, err)
		defer stream.Close()
		var listing []string
		for in := tar.NewReader(stream); ; {
			h, err := in.Next()
			if errors.Is(err, io.EOF) {
				break
			}
			require.NoError(t, err)
			assert.Equal(t, [3]int{0, 0, 1}, [3]int{h.Uid, h.Gid, int(h.ModTime.Unix())}, h.Name)
			body, err := io.ReadAll(in)
			require.NoError(t, err)
			line := strings.TrimSpace(fmt.Sprintf("%v %s %s%s", h.FileInfo().Mode(), h.Name, h.Linkname, body))
			for _, p := range closure {
				line = strings.ReplaceAll(line, p.Path[1:], Name(p.Path))
			}
			listing = append(listing, line)
		}
		assert.ElementsMatch(t, []string{
			"drwxr-xr-x nix/", "drwxr-xr-x nix/store/", "dr-xr-xr-x oddities/",
			"dr-xr-xr-x oddities/a/", "dr-xr-xr-x oddities/a b/", "dr-xr-xr-x oddities/empty/",
			"-r--r--r-- oddities/a/text text", "-r--r--r-- oddities/a/twin text", "-r-xr-xr-x oddities/a.sh run",
			"-r--r--r-- oddities/caf\xe9", "-r--r--r-- oddities/n" + strings.Repeat("0", 200),
			"Lrwxrwxrwx oddities/file /plain-file", "Lrwxrwxrwx oddities/link /plain-link",
			"-r--r--r-- plain-file alone", "Lrwxrwxrwx plain-link nowhere",
		}, listing)
	})
	t.Run("a name that would be a whiteout is refused", func(t *testing.T) {
		_, err := c.layer(t.Context(), newCache(t), closureOf(t, ".#whiteout"))
		assert.ErrorContains(t, err, `"/.wh.file" means that a file is deleted`)
	})
	t.Run("a path that was altered in the store is refused, and a cached one is not read", func(t *testing.T) {
		closure, warm := closureOf(t, ".#plainFile"), newCache(t)
		_, err := c.layer(t.Context(), warm, closure)
		require.NoError(t, err)
		require.NoError(t, os.Chmod(root+closure[0].Path, 0o644))
		require.NoError(t, os.WriteFile(root+closure[0].Path, []byte("other\n"), 0o644))

		_, err = c.layer(t.Context(), warm, closure)
		require.NoError(t, err)
		cold := newCache(t)
		for range 2 {
			_, err = c.layer(t.Context(), cold, closure)
			assert.ErrorContains(t, err, "has changed since Nix stored it")
		}
	})
	t.Run("a flake is asked for the image's system", func(t *testing.T) {
		var paths []string
		for _, architecture := range architectures {
			other := command{dir: c.dir, system: architecture.system}
			var asked []buildable
			require.NoError(t, other.plan(t.Context(), &asked, ".#plainFile"))
			assert.Equal(t, testnix.Run(t, c.dir, "eval", "--raw", ".#packages."+other.system+".plainFile.drvPath"), asked[0].DrvPath)
			paths = append(paths, asked[0].DrvPath)
		}
		assert.NotEqual(t, paths[0], paths[1])
	})
	t.Run("a path that is gone gives Nix's reason", func(t *testing.T) {
		_, err := c.layer(t.Context(), newCache(t), []Path{{Path: "/nix/store/" + strings.Repeat("0", 32) + "-gone"}})
		assert.ErrorContains(t, err, "Nix says: ")
	})
}

func TestTheAnswersOfLaterVersionsOfNixAreRead(t *testing.T) {
	var info pathInfo
	require.NoError(t, json.Unmarshal([]byte(`{"/nix/store/a": {"narHash": "sha256-x", "narSize": 3, "references": ["/nix/store/b"], "ca": null}}`), &info))
	assert.Equal(t, pathInfo{{"/nix/store/a", "sha256-x", 3, []string{"/nix/store/b"}}}, info)

	var built []buildable
	require.NoError(t, json.Unmarshal([]byte(`["/nix/store/a", {"drvPath": "/nix/store/b.drv", "outputs": {"out": "/nix/store/b"}}]`), &built))
	assert.Equal(t, []buildable{{Path: "/nix/store/a"}, {DrvPath: "/nix/store/b.drv", Outputs: map[string]string{"out": "/nix/store/b"}}}, built)
}

// Debian's Nix is older than 2.33, so a script answers as the later ones do.
func TestALaterNixIsToldWhichJSONFormatToUse(t *testing.T) {
	const script = `#!/bin/sh
case $* in *" --json-format 1 "*) ;; *) echo "warning: '--json' without '--json-format' is deprecated" >&2 ;; esac
echo '{"/nix/store/00000000000000000000000000000000-a": {"narHash": "sha256-x"}}'
`
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "nix"), []byte(script), 0o755))
	t.Setenv("PATH", dir)
	var progress strings.Builder
	closure, err := command{progress: &progress}.closure(t.Context(), []string{"root"})
	require.NoError(t, err)
	assert.Len(t, closure, 1)
	assert.Empty(t, progress.String())
}

func TestNixOutputIsEscapedAndAnErrorIsReportedOnce(t *testing.T) {
	var shown bytes.Buffer
	l := &log{progress: &shown}
	for _, part := range []string{"trace: \x1b]0;title\a\nbuil", "ding\n\x1b[31;1merror:\x1b[0m first\n", strings.Repeat("  frame\n", 1000), "  last\a"} {
		_, err := l.Write([]byte(part))
		require.NoError(t, err)
	}
	assert.Equal(t, "nix: trace: \\x1b]0;title\\a\nnix: building\n", shown.String())
	assert.Regexp(t, `^first frame [ a-z]+ \.\.\. [ a-z]+ last\\a$`, l.reason())
	assert.Less(t, len(l.reason()), 1500)
}

func TestAnErrorKeepsItsCauseAndDropsItsTrace(t *testing.T) {
	l := &log{}
	_, err := l.Write([]byte(`error:
       … while calling the 'throw' builtin
         at /flake/packages.nix:76:14:
           76|   throwing = throw "error: withdrawn";
             |              ^

       error: error: withdrawn
`))
	require.NoError(t, err)
	assert.Equal(t, "error: withdrawn", l.reason())
}
