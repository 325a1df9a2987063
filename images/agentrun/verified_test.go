package agentrun

import (
	"errors"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testimage"
)

type withoutBlobs struct{ v1.Image }

func (withoutBlobs) LayerByDigest(v1.Hash) (v1.Layer, error) {
	return nil, errors.New("a blob was opened")
}

func TestImageFilesReadsALayerOnce(t *testing.T) {
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	img := testimage.FromEntries(t, testimage.Spelled("d etc | f etc/passwd agent:x:7:8::/home/agent:/bin/sh"))
	for _, img := range []v1.Image{img, withoutBlobs{img}} {
		files, err := imageFiles(t.Context(), img)
		require.NoError(t, err)
		user, err := files.User(t.Context(), "agent")
		require.NoError(t, err)
		assert.Equal(t, "7:8", user.String())
	}
}
