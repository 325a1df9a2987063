package compat

import (
	"runtime"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testimage"
	"github.com/imgtool/imgtool/images/store"
)

func TestAReleaseOpensItsImageOnceItIsSigned(t *testing.T) {
	eachRelease(t, func(t *testing.T, old built) {
		m := newMachine(t, old)
		plain := testimage.FromEntries(t, testimage.Spelled("f usr/bin/git "+testimage.Program(runtime.GOARCH, "git")))
		require.NoError(t, store.Save(t.Context(), "oci:"+m.dir+"/plain", []v1.Image{plain}, store.Options{}))
		m.ok(old.imgtool, "harden", "plain", "--to", "image")
		before := m.ok(old.imgtool, "verify", "--static", "image")
		m.ok(m.imgtool, "keygen", "team")
		m.ok(m.imgtool, "sign", "image", "--key", "team.key")
		assert.Equal(t, before, m.ok(old.imgtool, "verify", "--static", "image"))
	})
}
