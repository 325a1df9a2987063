//go:build linux

package main_test

import (
	"archive/tar"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
)

// startTLSServer returns the URL of a server that says hello, and its certificate.
func startTLSServer(t *testing.T) (url, certificate string) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello") }))
	t.Cleanup(server.Close)
	return server.URL, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
}

// walkAddedLayers calls visit with each entry above the three layers of the fixture's base.
func walkAddedLayers(t *testing.T, img v1.Image, visit func(header *tar.Header, body string)) {
	all, err := img.Layers()
	require.NoError(t, err)
	for _, layer := range all[3:] {
		stream, err := layer.Uncompressed()
		require.NoError(t, err)
		archive := tar.NewReader(stream)
		for header, err := archive.Next(); err != io.EOF; header, err = archive.Next() {
			require.NoError(t, err)
			body, err := io.ReadAll(archive)
			require.NoError(t, err)
			visit(header, string(body))
		}
		require.NoError(t, stream.Close())
	}
}

func (f *buildFixture) everyKey(t *testing.T) {
	f.archive.publish(t, "tool 1 library", "library 1")
	url, certificate := startTLSServer(t)
	dir := f.project(t, `extends: team/parent.yml
ca_certificates: [proxy.pem]
packages: [tool]
env: {PATH: "$TOOLS:$PATH", TOOLS: /opt/tools, LEVEL: 1.10}
files:
  - {from: "greet [1].sh", to: /opt/tools/greet, mode: 755}
  - {from: notes, to: /home/agent/notes, owner: agent}
  - {content: "inline\n", to: /etc/inline}
run:
  - curl -sS `+url+` >/etc/fetched
  - command: echo ${#TOKEN} $(wc -c </run/secrets/key.txt) $(id -un) $PWD >seen; touch ~/.cache/tool/cached-only
    user: agent
    workdir: /home/agent
    caches: [/home/agent/.cache/tool]
    secrets: [{env: TOKEN}, {file: key.txt}]
  - install -m 6755 /dev/null /usr/bin/made-setuid
  - "true"
user: 1234
command: greet
labels: {org.example.team: 7}
policy: {git: {protected: [refs/heads/stable]}}
`, "team/parent.yml", "extends: sandbox\npolicy: {git: {protected: [refs/heads/release]}}\n",
		"proxy.pem", certificate, "greet [1].sh", "#!/bin/sh\necho greetings\n", "notes/a/b.txt", "note\n", "key.txt", "secret-from-a-file")
	mustSucceed(t, withEnv(f.command(dir, "build", "my.yaml"), "TOKEN=secret-from-env", "http_proxy=http://secret-from-proxy.invalid", "no_proxy=127.0.0.1"))

	assert.Equal(t, "greetings\n1234 1.10 yes /opt/deny-gate/bin/git\nhello\ninline\n15 18 agent /home/agent\nagent 1000\n",
		f.runInImage(t, dir+"/out/my", "bash", "-elc", `greet; touch ~/x /sandbox/workspaces/x; echo $(id -u) $LEVEL $FROM_BASE $(command -v git)
			cat /etc/fetched /etc/inline /home/agent/seen; stat -c '%U %u' /home/agent/notes/a/b.txt`))
	assert.Equal(t, "greetings\n", f.runInImage(t, dir+"/out/my"))
	img := f.image(t, dir+"/out/my")
	f.assertNoSetuidOrAptLists(t, img)
	assert.Equal(t, "7", configOf(t, img).Config.Labels["org.example.team"])
	policy, err := f.tree(t, img).Text(t.Context(), "/etc/deny-gate/policy.json")
	require.NoError(t, err)
	assert.Regexp(t, `(?s)heads/release.*heads/stable`, policy)
	walkAddedLayers(t, img, func(header *tar.Header, body string) {
		assert.NotRegexp(t, `cached-only|run/secrets|run/imgtool`, header.Name)
		assert.False(t, strings.Contains(body, "secret-from"), header.Name)
	})
	config, err := img.RawConfigFile()
	require.NoError(t, err)
	assert.NotContains(t, string(config), "secret-from")

	manifest, err := img.Manifest()
	require.NoError(t, err)
	baseManifest, err := f.image(t, f.base).Manifest()
	require.NoError(t, err)
	for i, layer := range baseManifest.Layers {
		assert.Equal(t, layer.Digest, manifest.Layers[i].Digest, "the base's layers stay as they are")
		assert.Equal(t, types.OCILayer, manifest.Layers[i].MediaType)
	}
}

func (f *buildFixture) epoch(t *testing.T) {
	dir := f.project(t, "run: [echo $SOURCE_DATE_EPOCH >/date]\n")
	f.mustRun(t, dir, "build", "my.yaml")
	result := mustSucceed(t, withEnv(f.command(dir, "build", "my.yaml", "--progress", "rawjson"), "SOURCE_DATE_EPOCH=1700000000"))
	ran, _ := result.steps()
	assert.NotContains(t, strings.Join(ran, "\n"), "common", "a new date installs nothing again")
	img := f.image(t, dir+"/out/my")
	assert.EqualValues(t, 1700000000, configOf(t, img).Created.Unix())
	var date string
	walkAddedLayers(t, img, func(header *tar.Header, body string) {
		assert.LessOrEqual(t, header.ModTime.Unix(), int64(1700000000), header.Name)
		if header.Name == "date" {
			date = fmt.Sprint(header.ModTime.Unix(), " ", body)
		}
	})
	assert.Equal(t, "1700000000 1700000000\n", date)
}

func (f *buildFixture) hostCA(t *testing.T) {
	url, certificate := startTLSServer(t)
	dir := f.project(t, "run: [curl -sS "+url+"]\n", "host.pem", certificate)
	f.assertRefused(t, capture(withEnv(f.command(dir, "build", "my.yaml"), "SSL_CERT_FILE=")), "my.yaml:2: run.0")
	mustSucceed(t, withEnv(f.command(dir, "build", "my.yaml"), "SSL_CERT_FILE="+dir+"/host.pem"))
	img := f.image(t, dir+"/out/my")
	assert.NotContains(t, strings.Join(configOf(t, img).Config.Env, " "), "CERT")
	walkAddedLayers(t, img, func(header *tar.Header, body string) {
		assert.False(t, strings.Contains(body, certificate), header.Name)
	})
}

func (f *buildFixture) examples(t *testing.T) {
	dir, examples := t.TempDir(), filepath.Join(testenv.Checkout(), "images", "examples")
	f.mustRun(t, dir, "build", examples+"/go-sandbox.yaml") // ci/agents builds the other
	assert.Equal(t, "hello\n", f.runInImage(t, dir+"/out/go-sandbox", "bash", "-elc",
		`echo 'package main; func main() { fmt.Println("hello") }' | goimports >hello.go; go run hello.go`))
}
