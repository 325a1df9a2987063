package store

import (
	"context"
	"os"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestADestinationIsARegistryOnlyIfItSaysSo(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.Mkdir("present", 0o755))
	for _, image := range []string{
		"out/app:v1", "app:v1", "a/b/c:v1", "app.d:v1", "out/app.d:v1", "example.com:5000", "Out/App:v1",
		"acme/app@sha256:" + strings.Repeat("0", 64),
	} {
		err := CheckDestination(image, 1)
		assert.ErrorContains(t, err, "oci:"+image)
		assert.ErrorContains(t, err, "docker://"+image)
	}
	for _, image := range []string{"out/app", "oci:out/app:v1", "./out/app:v1", "present/app:v1", "present:v1"} {
		assert.Equal(t, layout, must(parseDestination(image, 1)).transport, image)
	}
	for image, host := range map[string]string{
		"example.com/app": "example.com", "localhost/app:v1": "localhost", "box:5000/app:v1": "box:5000",
		"docker://out/app:v1": name.DefaultRegistry,
	} {
		loc := must(parseDestination(image, 1))
		require.Equal(t, registry, loc.transport, image)
		assert.Equal(t, host, must(name.ParseReference(loc.reference)).Context().RegistryStr())
	}
}

func TestPullingWhatCouldBeAFolderSaysSo(t *testing.T) {
	t.Chdir(t.TempDir())
	ctx, cancel := context.WithCancel(t.Context())
	cancel() // so that nothing is dialled
	for image, want := range map[string]bool{
		"out/app:v1": true, "debian:12": false, "docker://acme/app:v1": false, "example.com/app:v1": false,
	} {
		var progress strings.Builder
		_, err := Open(ctx, image, Options{Progress: &progress})
		require.ErrorIs(t, err, context.Canceled)
		assert.Equal(t, want, strings.Contains(progress.String(), "write oci:"+image), image)
	}
}
