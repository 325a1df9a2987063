package dockerfile_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/imgtool/imgtool/images/internal/dockerfile"
	"github.com/imgtool/imgtool/images/internal/ignore"
	"github.com/imgtool/imgtool/images/internal/textfile"
)

func write(t *testing.T, path, text string) {
	require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
}

func TestNames(t *testing.T) {
	for path, want := range map[string]string{
		"/My App/Dockerfile": "my-app", "/a/containerfile": "a", "/a/app.Dockerfile": "app", "/a/Dockerfile.dev": "dev",
		"/a/Dockerfile-gpu": "gpu", "/a/web.Containerfile.ci": "web-ci", "/Dockerfile": "image",
	} {
		assert.True(t, dockerfile.IsName(path), path)
		assert.Equal(t, want, (&dockerfile.Build{File: textfile.File{Path: path}}).Name())
	}
	for _, path := range []string{"dockerfile.yaml", "from-dockerfile.yml", "Dockerfile.tar", "Dockerfile.dockerignore", "Dockerfile/my", "dockerfiles"} {
		assert.False(t, dockerfile.IsName(path), path)
	}
}

func TestFilesHoweverTheyAreSaved(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, save := range map[string]func(string) string{
		"CRLF": func(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") },
		"BOM":  func(text string) string { return "\ufeff" + text },
		"UTF-16": func(text string) string {
			text, _ = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
			return text
		},
	} {
		const text = "FROM a\nRUN <<EOF\ntrue\nEOF\n"
		write(t, "Dockerfile", save(text))
		write(t, ".dockerignore", save(".env\n# logs\n/logs/ \n"))
		build, err := dockerfile.Read("Dockerfile", "")
		require.NoError(t, err, name)
		assert.Equal(t, text, build.Text, name)
		assert.Equal(t, ignore.Patterns{".env", "logs"}, build.Ignore, name)
	}
	for text, want := range map[string]string{
		"a\n[b\n": ".dockerignore:2: syntax error in pattern", "caf\xe9\n": ".dockerignore:1: this line is not UTF-8",
		"a\x00b\x00": "not text", strings.Repeat("a\n", 1<<20): "limit of 1 MiB",
	} {
		write(t, ".dockerignore", text)
		_, err := dockerfile.Read("Dockerfile", "")
		assert.ErrorContains(t, err, want)
	}
}

func TestWhichIgnoreFile(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, name := range []string{"Dockerfile", "Containerfile", "own.Dockerfile", "own.Dockerfile.dockerignore", ".dockerignore", ".containerignore"} {
		write(t, name, name)
	}
	for path, want := range map[string]string{"Dockerfile": ".dockerignore", "Containerfile": ".containerignore", "own.Dockerfile": "own.Dockerfile.dockerignore"} {
		build, err := dockerfile.Read(path, "")
		require.NoError(t, err)
		assert.Equal(t, ignore.Patterns{want}, build.Ignore)
	}
}

func TestOutputsAreLeftOut(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.MkdirAll("site/index", 0o755))
	patterns := ignore.Patterns{}.With(".", []string{"out/a", "out/a.spdx.json", "site/a", "[a].tar", "../elsewhere", "."})
	for path, want := range map[string]bool{"out": true, "site/a/blobs": true, "[a].tar": true, "site/index": false, "a.tar": false, "main.go": false} {
		assert.Equal(t, want, patterns.Match(path), path)
	}
}

func TestOnlyTheStableSyntaxIsBuiltIn(t *testing.T) {
	for syntax, builtIn := range map[string]bool{"docker/dockerfile:1": true, "docker.io/docker/dockerfile:1.7": true, "docker/dockerfile:1-labs": false, "example.com/own": false} {
		_, has := (&dockerfile.Build{File: textfile.File{Text: "# syntax=" + syntax + "\nFROM a"}}).Options()["cmdline"]
		assert.Equal(t, builtIn, has, syntax)
	}
}

func TestArgs(t *testing.T) {
	t.Setenv("MINE", "x")
	build := &dockerfile.Build{Args: map[string]string{}}
	require.NoError(t, build.SetArgs([]string{"VERSION=1=2", "MINE", "NOT_SET"}))
	assert.Equal(t, map[string]string{"VERSION": "1=2", "MINE": "x"}, build.Args)

	build.Text = "FROM a\narg one=two \\\n  three\nENV four=1\n# ARG five"
	for name, want := range map[string]bool{"one": true, "two": false, "three": true, "four": false, "five": false} {
		assert.Equal(t, want, build.Declares(name), name)
	}
}

func TestSecrets(t *testing.T) {
	home := t.TempDir()
	t.Chdir(home)
	t.Setenv("HOME", home)
	t.Setenv("NAME", "variable")
	write(t, filepath.Join(home, "path"), "file")
	secrets, files, err := dockerfile.Secrets([]string{"id=NAME", "id=path", "id=a,src=~/path", "id=b,env=NAME", "type=env,id=c,source=NAME"})
	require.NoError(t, err)
	variable, file := []byte("variable"), []byte("file")
	assert.Equal(t, map[string][]byte{"NAME": variable, "path": file, "a": file, "b": variable, "c": variable}, secrets)
	assert.Equal(t, []string{"path", home + "/path"}, files)

	for _, typed := range []string{"hunter2", "id=a,value=hunter2", "id=a,env=hunter2", "src=hunter2"} {
		_, _, err := dockerfile.Secrets([]string{typed})
		require.Error(t, err)
		assert.NotContains(t, err.Error(), "hunter2")
	}
	write(t, "big", strings.Repeat("x", 500<<10+1))
	_, _, err = dockerfile.Secrets([]string{"id=big"})
	assert.ErrorContains(t, err, "500 KiB")
}
