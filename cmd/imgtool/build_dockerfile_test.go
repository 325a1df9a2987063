//go:build linux

package main_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/moby/buildkit/client"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testbuildkit"
	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/ci/testimage"
	"github.com/imgtool/imgtool/images/store"
	"github.com/imgtool/imgtool/layers/tree"
	"github.com/imgtool/imgtool/shim/gate"
)

// dockerfileFixture builds on a small image in a registry that wants a login.
type dockerfileFixture struct {
	*buildFixture
	buildKit string
}

func TestBuildDockerfile(t *testing.T) {
	f := dockerfileFixture{buildKit: testbuildkit.Start(t), buildFixture: &buildFixture{
		bin: filepath.Dir(testenv.Imgtool(t)), cache: t.TempDir(), tmp: publicTempDir(t),
		registry: testenv.Registry(t, "a password"), reader: &tree.Reader{},
	}}
	testenv.EmptyCache(t)
	f.base = f.registry + "/base:1"
	require.NoError(t, store.Save(t.Context(), f.base, []v1.Image{testimage.Plain(t)}, store.Options{}))
	t.Run("with the flags of docker build", f.dockerFlags)
	t.Run("with other contexts", f.contexts)
	t.Run("beside secrets and other images", f.withheld)
	t.Run("with a shared cache", f.sharedCache)
	t.Run("that fails", f.dockerfileFailures)
	t.Run("of a dev container", f.devContainer)
}

func (f dockerfileFixture) build(dir string, args ...string) *exec.Cmd {
	return f.command(dir, append([]string{"build", "--buildkit", f.buildKit}, args...)...)
}

func (f dockerfileFixture) dockerFlags(t *testing.T) {
	dir := tempDirWith(t, "app.Dockerfile", "\ufeff# syntax=docker/dockerfile:1\r\nARG BASE\r\n"+`FROM $BASE AS tools
ARG GREETING=unset
RUN --mount=type=secret,id=file --mount=type=secret,id=env,env=TOKEN <<EOF
echo $GREETING $(wc -c </run/secrets/file) ${#TOKEN} >/greeting
EOF
FROM $BASE AS dev
COPY --from=tools /greeting /greeting
WORKDIR /app
COPY . .
ENV PATH=/app/bin:$PATH
ENTRYPOINT ["env", "STARTED=yes"]
FROM dev
RUN false
`, ".dockerignore", "**/*.log\r\nsecret\r\n", "main.txt", "one", "sub/debug.log", "", "secret", "12345", "policy.yaml", "git: {protected: [refs/heads/stable]}")
	build := func() outcome {
		return mustSucceed(t, withEnv(f.build(dir, "app.Dockerfile", "--target", "dev", "--build-arg", "BASE="+f.base, "--build-arg", "GREETING",
			"--secret", "id=file,src=secret", "--secret", "id=env,env=MY_TOKEN", "--label", "team=a", "--policy", "policy.yaml", "--sbom", "--progress", "quiet",
		), "GREETING=hello", "MY_TOKEN=123"))
	}
	first := build()
	assert.Contains(t, first.stderr, "the image ran as root, and now runs as user 1000:1000")
	assert.Contains(t, first.stderr, "the SBOM lists none of the image's own packages")
	assert.Equal(t, "hello 5 3\nyes 1000 "+gate.Shim+"\n./.dockerignore\n./app.Dockerfile\n./main.txt\n./policy.yaml\n",
		f.runInImage(t, dir+"/out/app", "bash", "-c", "cat /greeting; echo $STARTED $(id -u) $(command -v git); find . -type f | sort"))
	f.mustRun(t, dir, "verify", "--static", "--policy", "policy.yaml", "out/app")
	img := f.image(t, dir+"/out/app")
	assert.Equal(t, "a", configOf(t, img).Config.Labels["team"])
	ours, err := img.Manifest()
	require.NoError(t, err)
	base, err := testimage.Plain(t).Manifest()
	require.NoError(t, err)
	assert.Equal(t, base.Layers[0], ours.Layers[0], "the base's layer stays as its registry has it")

	assert.Equal(t, first, build(), "COPY . leaves out the last build's output, and the notes come again")
	writeText(t, dir+"/main.txt", "two")
	assert.NotEqual(t, first.stdout, build().stdout)
	f.assertNothingLeft(t)
}

func (f dockerfileFixture) contexts(t *testing.T) {
	dir := tempDirWith(t, "docker/dev", "FROM local\nCOPY top /top\nCOPY --from=more one /one\nRUN --mount=type=ssh test -S $SSH_AUTH_SOCK\n", "docker/dev.dockerignore", "", ".dockerignore", "top", "top", "")
	testenv.Need(t, "ssh-keygen")
	mustSucceed(t, exec.Command("ssh-keygen", "-t", "ed25519", "-N", "", "-f", dir+"/key"))
	mustSucceed(t, f.build(dir, "-f", "docker/dev", ".", "--user", "1234", "--chown", "/data", "--ssh", "default=key",
		"--build-context", "local=oci-layout://"+saveLayout(t, testimage.Plain(t)), "--build-context", "more="+tempDirWith(t, "one", "1")))
	img := f.image(t, dir+"/out/dev")
	assert.Subset(t, f.tree(t, img).Names("/"), []string{"top", "one"})
	assert.EqualValues(t, 1234, f.tree(t, img).Resolve("/data").File.UID)
	assert.Equal(t, "1234:1234", configOf(t, img).Config.User)
}

func (f dockerfileFixture) withheld(t *testing.T) {
	text := "FROM " + f.base + "\nCOPY . /app\n"
	dir := tempDirWith(t, "one.Dockerfile", text+"ARG NPM_TOKEN\nRUN true\n", "two.Dockerfile", text, "npm.txt", "made-up", "kept.txt", "",
		".dockerignore", "*\n!**/*.txt\n!**/*.key\n!**/*.json\n")
	f.mustRun(t, dir, "keygen", "team")
	require.NoError(t, os.Mkdir(dir+"/keys", 0o700))
	require.NoError(t, os.Rename(dir+"/team.key", dir+"/keys/team.key"))
	for range 2 { // The second build skips the checks.
		said := mustSucceed(t, f.build(dir, "one.Dockerfile", "--build-arg", "NPM_TOKEN=made-up", "--sbom")).stderr
		assert.Contains(t, said, "imgtool: warning: one: /app/keys/team.key in layer")
		assert.Contains(t, said, "history seems to hold a value for NPM_TOKEN; revoke it")
	}
	for range 2 { // The second build finds its own output.
		said := mustSucceed(t, f.build(dir, "two.Dockerfile", "--key", "keys/team.key", "--secret", "id=npm,src=npm.txt", "--to", "./two:1")).stderr
		assert.NotContains(t, said, "warning")
		assert.Equal(t, []string{"kept.txt"}, f.tree(t, f.image(t, dir+"/two:1")).Names("/app"))
	}
}

func (f dockerfileFixture) sharedCache(t *testing.T) {
	text := "FROM " + f.base + "\nCOPY name /\nRUN head -c 99 /dev/urandom >/noise\n"
	dir, cache := tempDirWith(t, "a/Dockerfile", text, "a/name", "a", "b/Containerfile", text, "b/name", "b"), f.registry+"/cache"
	mustSucceed(t, f.build(dir, "a", "b", "--cache-to", cache))
	daemon, err := client.New(t.Context(), f.buildKit)
	require.NoError(t, err)
	defer daemon.Close()
	require.NoError(t, daemon.Prune(t.Context(), nil, client.PruneAll))
	mustSucceed(t, f.build(dir, "a", "b", "--cache-from", cache, "--out", "cached"))
	mustSucceed(t, f.build(dir, "a", "--refresh", "--out", "fresh"))
	noise := func(image string) v1.Hash { return configOf(t, f.image(t, dir+"/"+image)).RootFS.DiffIDs[2] }
	assert.Equal(t, noise("out/a"), noise("cached/a"))
	assert.Equal(t, noise("out/b"), noise("cached/b"))
	assert.NotEqual(t, noise("out/a"), noise("fresh/a"))
}

func (f dockerfileFixture) dockerfileFailures(t *testing.T) {
	dir := t.TempDir()
	build := func(text string, args ...string) outcome {
		writeText(t, dir+"/Dockerfile", "FROM "+f.base+"\n"+text)
		return capture(f.build(dir, append(args, "Dockerfile")...))
	}
	f.assertRefused(t, build("\nRUN echo its reason; false\n"), "Dockerfile:3: this step failed: its reason")
	f.assertRefused(t, build("RUNN true\n"), "Dockerfile:2: ", "did you mean RUN?")
	f.assertRefused(t, build("COPY absent /\n"), "Dockerfile:2: ", `"/absent": not found`)
	f.assertRefused(t, build("", "--target", "dev"), "Dockerfile: ", `"dev" could not be found`)
	f.assertRefused(t, build("FROM "+f.registry+"/absent\n"), "Dockerfile:2: ", "absent:latest: not found")
	f.assertRefused(t, build("RUN --network=host true\n"), "Dockerfile: ", "remove --network=host")
	writeText(t, dir+"/Dockerfile", "FROM "+f.base+"\nARG all_proxy\n")
	f.assertRefused(t, capture(withEnv(f.build(dir, "."), "all_proxy=http://me:made-up@127.0.0.1:1")), "ARG all_proxy would put your proxy's login")
	f.assertRefused(t, build("FROM scratch\n"), "has no git")
	rejected := build("RUN chmod 777 /usr/bin/git\n")
	assert.Equal(t, 1, rejected.code, rejected.stderr)
	assert.Contains(t, rejected.stdout, "/usr/bin/git")
	assert.NoDirExists(t, dir+"/out")
}

func (f dockerfileFixture) devContainer(t *testing.T) {
	dir := tempDirWith(t, "shop/version", "7", "shop/.devcontainer/Dockerfile", `ARG BASE
FROM $BASE
COPY version /
RUN echo dev:x:1500:1500::/tmp:/bin/bash >>/etc/passwd
HEALTHCHECK --start-interval=3s CMD true
ENTRYPOINT ["false"]
`, "shop/.devcontainer/devcontainer.json", `// For the shop.
{
	"build": {"dockerfile": "Dockerfile", "context": "..", "args": {"BASE": "${localEnv:MY_BASE}"}},
	"remoteUser": "dev",
	"remoteEnv": {"TOOLS": "${containerWorkspaceFolder}/tools", "TOKEN": "${localEnv:MY_BASE}"},
	"features": {"registry.example.com/features/go:1": {}},
}`, "plain/.devcontainer.json", `{"image": "`+f.base+`", "workspaceFolder": "/src"}`)
	result := mustSucceed(t, withEnv(f.build(dir, "shop/.devcontainer", "plain", "--progress", "quiet"), "MY_BASE="+f.base))
	assert.Contains(t, result.stderr, "devcontainer.json:6: features (registry.example.com/features/go:1): not honoured")
	assert.Contains(t, result.stderr, "devcontainer.json:5: remoteEnv.TOKEN: not honoured")
	assert.Contains(t, result.stderr, "the policy now lets destructive git commands work in /src")
	config, err := f.image(t, dir+"/out/shop").RawConfigFile()
	require.NoError(t, err)
	assert.Contains(t, string(config), `"StartInterval":3000000000`)
	// The shim allows git reset --hard only in a workspace.
	const script = `git init -q; git -c user.name=A -c user.email=a@example.com commit -q --allow-empty -m one; git reset -q --hard
		echo $(id -u) $PWD $TOOLS $TOKEN $(cat /version)`
	assert.Equal(t, "1500 /workspaces/shop /workspaces/shop/tools 7\n", f.runInImage(t, dir+"/out/shop", "bash", "-ec", script))
	assert.Equal(t, "1000 /src\n", f.runInImage(t, dir+"/out/plain", "bash", "-ec", script))
}

func (f *buildFixture) dockerfileBase(t *testing.T) {
	f.archive.publish(t, "app 1")
	dir := tempDirWith(t, "my.yaml", `base: {dockerfile: docker/Dockerfile, context: ., target: dev, args: {ONE: 1, TWO: x}}
packages: [app]
files: [{from: ., to: /project}]
run: [{command: "true", secrets: [{file: left/token}]}]
`, "left/token", "made-up", "docker/Dockerfile", "FROM given AS dev\nARG ONE TWO\nCOPY . /all\nRUN test ! -e /all/left/token\nCOPY kept /\nENV SUM=$ONE+$TWO\nFROM dev\nRUN false\n",
		"kept", "", "left/out", "", ".imgtoolignore", "left\n.*\n")
	build := func() []string {
		layout := "given=oci-layout://" + strings.TrimPrefix(f.base, "oci:")
		return f.mustRun(t, dir, "build", "my.yaml", "--build-context", layout, "--build-arg", "TWO=2").digests()
	}
	first := build()
	assert.Equal(t, "1+2 /kept /usr/bin/app docker kept my.yaml\n",
		f.runInImage(t, dir+"/out/my", "bash", "-c", "echo $SUM $(ls /kept /usr/bin/app) $(ls -A /project)"))
	assert.Equal(t, first, build(), "files leaves out the last build's output")
}
