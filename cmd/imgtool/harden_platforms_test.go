package main_test

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testimage"
)

func TestHardenReadsNothingOfAPlatformThatItLeavesOut(t *testing.T) {
	t.Parallel()
	own, noManifest, noConfig := stubImage(t, runtime.GOARCH), stubImage(t, "s390x"), stubImage(t, "ppc64le")
	windows := testimage.WithConfig(t, own, func(c *v1.ConfigFile) { c.OS = "windows" })
	source := saveLayout(t, noManifest, noConfig, windows, own)
	remove := func(name func() (v1.Hash, error)) {
		digest, err := name()
		require.NoError(t, err)
		require.NoError(t, os.Remove(filepath.Join(source, "blobs/sha256", digest.Hex)))
	}
	remove(noManifest.Digest)
	remove(noConfig.ConfigName)
	remove(windows.ConfigName)

	out, notes := imgtoolExits(t, 0, "harden", source, "--to", t.TempDir())
	assert.Len(t, digestsIn(out), 1)
	assert.Regexp(t, `(?s)linux/s390x\): left out.*linux/ppc64le\): left out.*windows/\w+\): left out`, notes)
	imgtoolExits(t, 1, "verify", "--static", source)

	remove(own.ConfigName)
	_, errs := imgtoolExits(t, 2, "harden", source, "--to", t.TempDir())
	assert.Contains(t, errs, "is missing")
}
