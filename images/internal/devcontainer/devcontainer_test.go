package devcontainer_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/images/internal/devcontainer"
	"github.com/imgtool/imgtool/shim/policy"
)

// read reads the text as the project shop's file, which has a Dockerfile beside it.
func read(t *testing.T, text string) (*devcontainer.Container, error) {
	folder := filepath.Join(t.TempDir(), "shop", ".devcontainer")
	require.NoError(t, os.MkdirAll(folder, 0o755))
	t.Chdir(folder)
	require.NoError(t, os.WriteFile("Dockerfile", []byte("FROM a"), 0o644))
	require.NoError(t, os.WriteFile("devcontainer.json", []byte(text), 0o644))
	return devcontainer.Read("devcontainer.json")
}

const sample = `/* The shop. */ {
	"$schema": "https://example.com/schema.json",
	"name": "Shop // ${localWorkspaceFolderBasename}",
	"build": {
		"dockerfile": "Dockerfile", "context": "..", "target": "dev", // the stage
		"args": {"GO": 1.20, "WHO": "${localEnv:WHO}", "ZONE": "${localEnv:NOT_SET:a:b}",},
	},
	"containerUser": "root", "remoteUser": "dev",
	"containerEnv": {"A": "${containerWorkspaceFolder}", "GONE": "x", "TZ": "${localEnv:WHO:UTC}"},
	"remoteEnv": {"PATH": "${containerEnv:PATH}:${containerEnv:A}/bin", "GONE": null, "TOKEN": "x${env:WHO}"},
} // the end`

func TestHoweverItIsSaved(t *testing.T) {
	t.Setenv("WHO", "me")
	for _, text := range []string{sample, "\ufeff" + strings.ReplaceAll(sample, "\n", "\r\n")} {
		c, err := read(t, text)
		require.NoError(t, err)
		assert.Equal(t, []string{"shop", "shop", "dev"}, []string{c.Name, filepath.Base(c.Build.Context), c.Build.Target})
		assert.Equal(t, map[string]string{"GO": "1.20", "WHO": "me", "ZONE": "a:b"}, c.Build.Args)
		require.Len(t, c.Notes, 2)
		assert.Contains(t, c.Notes[0], ":9: containerEnv.TZ: takes its default")
		assert.Contains(t, c.Notes[1], ":10: remoteEnv.TOKEN: not honoured")

		config, notes, err := c.Configure(v1.Config{Env: []string{"PATH=/bin"}, Entrypoint: []string{"server"}})
		require.NoError(t, err)
		assert.Equal(t, []string{"A=/workspaces/shop", "PATH=/bin:/workspaces/shop/bin", "TZ=UTC"}, config.Env)
		assert.Equal(t, []string{"dev", "/workspaces/shop", "Shop // shop"}, []string{config.User, config.WorkingDir, config.Labels["org.opencontainers.image.title"]})
		assert.Empty(t, config.Entrypoint)
		assert.Contains(t, notes[0], "entrypoint is left out")
		p := policy.Default()
		assert.True(t, c.AllowWorkspace(&p))
		assert.False(t, c.AllowWorkspace(&p))
		assert.Equal(t, []string{"/workspaces", "/sandbox/workspaces"}, p.Git.Workspaces)
	}
}

func TestNothingIsDroppedInSilence(t *testing.T) {
	for keys, want := range map[string]string{
		`"features": {"a/go:1": {}, "b": {}}`:     "features (a/go:1, b): not honoured: imgtool installs no features",
		`"postCreateCommand": ["make"]`:           "postCreateCommand: not honoured",
		`"workspaceFolder": "/app"`:               "use -v FOLDER:/app",
		`"mounts": []`:                            "mounts: not honoured",
		`"remoteuser": "dev"`:                     "did you mean remoteUser?",
		`"brandNew": 1`:                           "brandNew: not honoured: imgtool doesn't know this key",
		`"build": {"args": {"A": "1"}}`:           "build.args: not honoured",
		`"dockerFile": "Dockerfile"`:              "image: not honoured",
		`"image": "b"`:                            "image: not honoured, since the key comes again",
		`"containerEnv": {"PATH": "/a:${PATH}"}`:  "${PATH} is no variable",
		`"name": "${localEnv:HOME}"`:              "name: this machine's HOME stays out of the image",
		`"remoteUser": "${containerEnv:SOMEONE}"`: "stays as it is",
	} {
		c, err := read(t, `{"image": "a", `+keys+`}`)
		require.NoError(t, err, keys)
		require.Len(t, c.Notes, 1, keys)
		assert.Contains(t, c.Notes[0], want)
	}
}

func TestMistakes(t *testing.T) {
	for text, want := range map[string]string{
		"":                                   "devcontainer.json: line 2",
		"{\n\"image\": \"a\"\n\"name\": 1}":  "line 3, column 1",
		`[]`:                                 "write an object",
		`{"dockerComposeFile": "c.yml"}`:     "doesn't use Compose",
		`{"image": "a\nRUN id"}`:             "is no image's name",
		`{"image": ["a"]}`:                   "image: write text",
		`{"build": {"dockerfile": "other"}}`: "build.dockerfile: open other",
		`{"image": "a", "workspaceFolder": "src"}`:    "not an absolute path",
		`{"image": "a", "containerEnv": ["A=1"]}`:     "containerEnv: write an object",
		`{"image": "a", "remoteEnv": {"A=1": ""}}`:    "not a variable's name",
		`{"image": "a", "overrideCommand": "please"}`: "true or false",
	} {
		_, err := read(t, text)
		assert.ErrorContains(t, err, want, text)
	}
}

func TestTheImagesOwnSettings(t *testing.T) {
	t.Setenv("WHO", "me")
	c, err := read(t, `{"image": "a", "containerEnv": {"B": "file"}, "overrideCommand": false}`)
	require.NoError(t, err)
	config, notes, err := c.Configure(v1.Config{Cmd: []string{"own"}, Labels: map[string]string{"devcontainer.metadata": `[
		{"id": "go", "capAdd": ["SYS_PTRACE"], "containerEnv": {"A": "label", "B": "label"}},
		{"remoteUser": "vscode${localEnv:WHO}", "postCreateCommand": "make"}]`}})
	require.NoError(t, err)
	assert.Equal(t, "vscode", config.User)
	assert.Equal(t, []string{"A=label", "B=file"}, config.Env)
	assert.Equal(t, []string{"own"}, config.Cmd)
	assert.Equal(t, []string{"the image's label devcontainer.metadata: not honoured: capAdd, postCreateCommand"}, notes)
}
