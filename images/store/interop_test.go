package store

import (
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/ci/testimage"
	"github.com/imgtool/imgtool/layers"
)

func sh(t *testing.T, script string) string {
	t.Helper()
	var stderr strings.Builder
	command := exec.CommandContext(t.Context(), "sh", "-ec", script)
	command.Stderr = &stderr
	out, err := command.Output()
	require.NoError(t, err, "%s: %s", script, &stderr)
	return strings.TrimSpace(string(out))
}

// runnable returns an image that holds one layer twice, which docker save writes as a link.
func runnable(t *testing.T) v1.Image {
	testenv.Need(t, "busybox")
	files, twice := &testimage.Files{}, &testimage.Files{}
	files.Symlink("/lib", "usr/lib")
	files.Symlink("/lib64", "usr/lib64")
	files.Program(t, must(exec.LookPath("busybox")), "/bin/cat")
	twice.File("/greeting", 0o644, []byte("hello"))
	image := testimage.FromEntries(t, files.Entries)
	for range 2 {
		image = must(layers.Append(image, must(layers.FromEntries(twice.Entries)), "greeting"))
	}
	return image
}

func TestSkopeoAndUmociReadOursAndWeReadTheirs(t *testing.T) {
	testenv.Need(t, "skopeo", "umoci")
	host, image := testenv.Registry(t, "secret"), runnable(t)
	t.Chdir(t.TempDir())
	const skopeo = "skopeo --insecure-policy copy -q --src-tls-verify=false --dest-tls-verify=false "

	for _, ours := range []string{"oci:ours", "oci-archive:ours.tar", "docker-archive:ours-docker.tar", "docker://" + host + "/ours"} {
		sh(t, "rm -rf copy; "+skopeo+saveTo(t, ours, image)+" oci:copy")
		assertSameContents(t, image, openAll(t, "copy", ""))
	}
	if os.Geteuid() == 0 {
		testenv.Need(t, "setpriv")
		sh(t, `dir=$(mktemp -d); trap 'rm -r "$dir"' EXIT; cp ours.tar "$dir"; chown -R nobody "$dir"; cd "$dir"
			HOME=$dir setpriv --reuid nobody --regid nogroup --clear-groups `+skopeo+"oci-archive:ours.tar oci:copy")
	}
	for theirs, test := range map[string]struct {
		flags string
		want  types.MediaType
	}{
		"oci:zstd:v1":                   {"--dest-compress-format zstd", types.OCILayerZStd},
		"oci-archive:theirs.tar":        {"", types.OCILayer},
		"docker-archive:plain.tar:a:v1": {"", types.OCIUncompressedLayer},
		"docker://" + host + "/v2s2":    {"--format v2s2", types.DockerLayer},
	} {
		sh(t, skopeo+test.flags+" docker-archive:ours-docker.tar "+theirs)
		got := openAll(t, theirs, "")
		assertSameContents(t, image, got)
		assert.Equal(t, test.want, must(got[0].Manifest()).Layers[0].MediaType, theirs)
	}
	sh(t, "gzip plain.tar; umoci config --image ours:latest --tag changed --author me")
	assertSameContents(t, image, openAll(t, "plain.tar.gz", ""))
	assertSameContents(t, image, openAll(t, "oci:ours:changed", ""))
}

func TestDockerRunsOursAndWeReadItsOwn(t *testing.T) {
	testenv.Need(t, "skopeo")
	testenv.Docker(t)
	image := runnable(t)
	t.Chdir(t.TempDir())

	saveTo(t, "docker-archive:ours.tar:example.com/loaded", image)
	sh(t, "docker load -i ours.tar; skopeo --insecure-policy copy -q --dest-compress-format zstd docker-archive:ours.tar oci:zstd")
	saveTo(t, "docker-daemon:example.com/app", openAll(t, "zstd", "")...)
	saveTo(t, "docker-daemon:example.com/app:other", randomImage("amd64"))
	for _, name := range []string{"loaded", "app"} {
		assert.Equal(t, "hello", sh(t, "docker run --rm --network none example.com/"+name+" /bin/cat /greeting"))
	}

	assertSameContents(t, image, openAll(t, "docker-daemon:example.com/app", ""))
	sh(t, "docker save -o both.tar example.com/app")
	assertSameContents(t, image, openAll(t, "docker-archive:both.tar:example.com/app:latest", ""))
	assert.ErrorContains(t, openError(t, "docker-archive:both.tar"), "several images")
	assert.ErrorContains(t, openError(t, "docker-daemon:example.com/gone"), "docker save: ")
}

func TestPodmanRunsOursAndWeReadItsOwn(t *testing.T) {
	testenv.Podman(t)
	image := runnable(t)
	t.Chdir(t.TempDir())
	for _, ours := range []string{"oci:ours", "oci-archive:ours.tar", "docker-archive:ours-docker.tar:example.com/app"} {
		assert.Equal(t, "hello", sh(t, "podman run -q --rm "+saveTo(t, ours, image)+" /bin/cat /greeting"), ours)
	}
	for _, format := range []string{"oci-dir", "oci-archive", "docker-archive"} {
		require.NoError(t, os.RemoveAll("theirs"))
		sh(t, "podman save -q --format "+format+" -o theirs example.com/app")
		assertSameContents(t, image, openAll(t, "theirs", ""))
	}
}

func TestPodmansStorage(t *testing.T) {
	testenv.Podman(t)
	image := runnable(t)
	t.Chdir(t.TempDir())
	// A short name must lead to the saved image, even if Podman has built one of that name.
	saveTo(t, "containers-storage:localhost/app", randomImage("amd64"))
	for _, name := range []string{"app", "example.com/team/app:1"} {
		place := saveTo(t, "containers-storage:"+name, image)
		assert.Equal(t, "hello", sh(t, "podman run -q --rm --pull never "+name+" /bin/cat /greeting"))
		assertSameContents(t, image, openAll(t, place, ""))
	}
	assertSameContents(t, image, openAll(t, "containers-storage:"+must(image.ConfigName()).Hex[:12], ""))
	assert.ErrorContains(t, openError(t, "containers-storage:example.com/gone"), "podman save: ")
	assert.ErrorContains(t, CheckDestination("containers-storage:app", 2), "choose it with --platform")
}

func TestPodmansLoginWorksBesideDockers(t *testing.T) {
	testenv.Podman(t)
	host := testenv.Registry(t, "secret")
	testenv.Login(t, "example.com", "another registry's")
	t.Setenv("XDG_RUNTIME_DIR", t.TempDir())
	require.ErrorContains(t, openError(t, host+"/team/app"), "podman login")
	sh(t, "env -u DOCKER_CONFIG podman login --tls-verify=false -u "+testenv.RegistryUser+" -p secret "+host+"/team")
	openAll(t, saveTo(t, host+"/team/app", randomImage("amd64")), "")
}

func TestAConfigKeepsItsBytes(t *testing.T) {
	testenv.Podman(t)
	testenv.Docker(t)
	host, image := testenv.Registry(t, ""), runnable(t)
	t.Chdir(t.TempDir())
	// go-containerregistry's types lack these fields.
	config := strings.Replace(string(must(image.RawConfigFile())), `"config":{`,
		`"config":{"StopTimeout":7,"Healthcheck":{"Test":["NONE"],"StartInterval":5000000000},`, 1)
	place := withIndex(t, []v1.Image{image}, func(dir string, entries []v1.Descriptor) []v1.Descriptor {
		manifest := must(image.Manifest()).DeepCopy()
		manifest.Config = addJSON(t, dir, types.OCIConfigJSON, json.RawMessage(strings.Replace(config, ",}", "}", 1)))
		return []v1.Descriptor{addJSON(t, dir, types.OCIManifestSchema1, manifest)}
	})
	want := string(must(openAll(t, place, "")[0].RawConfigFile()))
	require.Contains(t, want, "StartInterval")
	for _, next := range []string{host + "/app", "oci-archive:a", "docker-archive:b", "docker-daemon:example.com/app", "containers-storage:app", "oci:c"} {
		place = saveTo(t, next, openAll(t, place, "")...)
		assert.Equal(t, want, string(must(openAll(t, place, "")[0].RawConfigFile())), next)
	}
}
