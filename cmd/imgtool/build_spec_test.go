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

// buildTLSServer returns the URL of a server that says hello, and its certificate.
func buildTLSServer(t *testing.T) (url, certificate string) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "hello") }))
	t.Cleanup(server.Close)
	return server.URL, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
}

// buildEntries calls visit with each entry of the layers that lie on the quick base.
func buildEntries(t *testing.T, img v1.Image, visit func(header *tar.Header, body string)) {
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

func (r *buildRig) everyKey(t *testing.T) {
	r.archive.offer(t, "tool 1 library", "library 1")
	url, certificate := buildTLSServer(t)
	dir := r.project(t, `extends: team/parent.yml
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
	buildOK(t, buildWith(r.command(dir, "build", "my.yaml"), "TOKEN=secret-from-env", "http_proxy=http://secret-from-proxy.invalid", "no_proxy=127.0.0.1"))

	assert.Equal(t, "greetings\n1234 1.10 yes /opt/deny-gate/bin/git\nhello\ninline\n15 18 agent /home/agent\nagent 1000\n",
		r.inside(t, dir+"/out/my", "bash", "-elc", `greet; touch ~/x /sandbox/workspaces/x; echo $(id -u) $LEVEL $FROM_BASE $(command -v git)
			cat /etc/fetched /etc/inline /home/agent/seen; stat -c '%U %u' /home/agent/notes/a/b.txt`))
	assert.Equal(t, "greetings\n", r.inside(t, dir+"/out/my"))
	img := r.image(t, dir+"/out/my")
	r.isClean(t, img)
	assert.Equal(t, "7", buildConfig(t, img).Config.Labels["org.example.team"])
	policy, err := r.tree(t, img).Text(t.Context(), "/etc/deny-gate/policy.json")
	require.NoError(t, err)
	assert.Regexp(t, `(?s)heads/release.*heads/stable`, policy)
	buildEntries(t, img, func(header *tar.Header, body string) {
		assert.NotRegexp(t, `cached-only|run/secrets|run/imgtool`, header.Name)
		assert.False(t, strings.Contains(body, "secret-from"), header.Name)
	})
	config, err := img.RawConfigFile()
	require.NoError(t, err)
	assert.NotContains(t, string(config), "secret-from")

	manifest, err := img.Manifest()
	require.NoError(t, err)
	baseManifest, err := r.image(t, r.base).Manifest()
	require.NoError(t, err)
	for i, layer := range baseManifest.Layers {
		assert.Equal(t, layer.Digest, manifest.Layers[i].Digest, "the base's layers stay as they are")
		assert.Equal(t, types.OCILayer, manifest.Layers[i].MediaType)
	}
}

func (r *buildRig) epoch(t *testing.T) {
	dir := r.project(t, "run: [echo $SOURCE_DATE_EPOCH >/date]\n")
	r.ok(t, dir, "build", "my.yaml")
	result := buildOK(t, buildWith(r.command(dir, "build", "my.yaml", "--progress", "rawjson"), "SOURCE_DATE_EPOCH=1700000000"))
	ran, _ := result.steps()
	assert.NotContains(t, strings.Join(ran, "\n"), "common", "a new date installs nothing again")
	img := r.image(t, dir+"/out/my")
	assert.EqualValues(t, 1700000000, buildConfig(t, img).Created.Unix())
	var date string
	buildEntries(t, img, func(header *tar.Header, body string) {
		assert.LessOrEqual(t, header.ModTime.Unix(), int64(1700000000), header.Name)
		if header.Name == "date" {
			date = fmt.Sprint(header.ModTime.Unix(), " ", body)
		}
	})
	assert.Equal(t, "1700000000 1700000000\n", date)
}

func (r *buildRig) hostCA(t *testing.T) {
	url, certificate := buildTLSServer(t)
	dir := r.project(t, "run: [curl -sS "+url+"]\n", "host.pem", certificate)
	r.refuses(t, buildRun(buildWith(r.command(dir, "build", "my.yaml"), "SSL_CERT_FILE=")), "my.yaml:2: run.0")
	buildOK(t, buildWith(r.command(dir, "build", "my.yaml"), "SSL_CERT_FILE="+dir+"/host.pem"))
	img := r.image(t, dir+"/out/my")
	assert.NotContains(t, strings.Join(buildConfig(t, img).Config.Env, " "), "CERT")
	buildEntries(t, img, func(header *tar.Header, body string) {
		assert.False(t, strings.Contains(body, certificate), header.Name)
	})
}

func (r *buildRig) examples(t *testing.T) {
	dir, examples := t.TempDir(), filepath.Join(testenv.Checkout(), "images", "examples")
	r.ok(t, dir, "build", examples+"/go-sandbox.yaml", examples+"/node-seat.yaml")
	assert.Equal(t, "hello\n", r.inside(t, dir+"/out/go-sandbox", "bash", "-elc",
		`echo 'package main; func main() { fmt.Println("hello") }' | goimports >hello.go; go run hello.go`))
	assert.Contains(t, r.inside(t, dir+"/out/node-seat", "claude", "--version"), "Claude Code")
}
