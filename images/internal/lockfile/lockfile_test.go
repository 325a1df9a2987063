package lockfile_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/images/internal/dpkg"
	"github.com/imgtool/imgtool/images/internal/lockfile"
	"github.com/imgtool/imgtool/images/internal/spec"
)

const (
	bash    = "Package: bash\nStatus: install ok installed\nArchitecture: amd64\nVersion: 5.2-1+b1\nDescription: a shell\n Version: 9\n\n"
	jq      = "Package: jq\nStatus: hold ok installed\nArchitecture: amd64\nVersion: 1.70\n\n"
	own     = "Package: own\nStatus: install ok installed\nArchitecture: all\nVersion: 1:0~rc1\n\n"
	oldZlib = "Package: zlib1g\nStatus: install ok installed\nArchitecture: amd64\nVersion: 1\n\n"
	newZlib = "Package: zlib1g\nStatus: install ok installed\nArchitecture: amd64\nVersion: 2\n\n"
	removed = "Package: removed\nStatus: deinstall ok config-files\nArchitecture: all\nVersion: 1\n\n"
)

func installed(status string) []dpkg.Package { return dpkg.Installed([]byte(status)) }

func mySpec(t *testing.T, packages ...string) *spec.Spec {
	return &spec.Spec{Name: "my", Path: filepath.Join(t.TempDir(), "my.yaml"), Stages: []spec.Stage{{Name: "my", Packages: packages}}}
}

func sample(t *testing.T) string {
	data, err := os.ReadFile("testdata/v1.lock.json")
	require.NoError(t, err)
	return string(data)
}

func read(t *testing.T, text string) (*lockfile.Lock, error) {
	path := filepath.Join(t.TempDir(), "my.lock.json")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
	return lockfile.Read(path)
}

func TestWrite(t *testing.T) {
	s := mySpec(t, "jq")
	packages := lockfile.Attribute(installed(newZlib+own+removed+bash+jq), []lockfile.Step{
		{Stage: "my", Before: installed(bash + oldZlib), After: installed(bash + jq + newZlib)},
	})
	require.NoError(t, lockfile.New(s, []lockfile.Platform{{Platform: "linux/amd64", Base: "sha256:" + strings.Repeat("1", 64), Packages: packages}}).Write())
	written, err := os.ReadFile(lockfile.Path(s))
	require.NoError(t, err)
	want, err := os.ReadFile("testdata/v2.lock.json")
	require.NoError(t, err)
	assert.Equal(t, string(want), string(written))
	lock, err := lockfile.Read(lockfile.Path(s))
	require.NoError(t, err)
	assert.False(t, lock.HasFullBase())
}

func TestVersion1HoweverItIsSaved(t *testing.T) {
	text := sample(t)
	for _, saved := range []string{text, "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n"), strings.ReplaceAll(text, "  ", "\t")} {
		lock, err := read(t, saved)
		require.NoError(t, err)
		assert.True(t, lock.HasFullBase())
		locked, err := lock.For(mySpec(t, "jq"), "linux/amd64")
		require.NoError(t, err)
		base, stages := locked.Pins()
		assert.Equal(t, "bash=5.2-1+b1", dpkg.Join(base))
		assert.Equal(t, "jq=1.70 zlib1g=2", dpkg.Join(stages["my"]))
		require.NoError(t, locked.Verify(installed(bash+jq+own+newZlib)))
		assert.ErrorContains(t, locked.Verify(installed(bash+jq+oldZlib)), "locked but not installed: own=1:0~rc1 zlib1g=2; installed but not locked: zlib1g=1")
	}
}

func TestStale(t *testing.T) {
	lock, err := read(t, sample(t))
	require.NoError(t, err)
	_, err = lock.For(mySpec(t, "jq=2"), "linux/amd64")
	require.ErrorContains(t, err, "is stale: my now asks for jq=2, my no longer asks for jq; run imgtool lock")
	_, err = lock.For(mySpec(t, "jq"), "linux/arm64")
	assert.ErrorContains(t, err, "run imgtool lock --platform linux/amd64,linux/arm64")
}

func TestDamaged(t *testing.T) {
	for _, c := range [][3]string{
		{`"version": 1`, `"version": 3`, ":2: version: this imgtool reads only versions 1 to 2"},
		{`"1.70"`, `"1\nPin: release *"`, "is not a package and its version"},
		{"sha256:11", "sha256:", "is not a digest"},
		{`  "asked"`, "<<<<<<< HEAD\n  \"asked\"", "imgtool lock writes this file anew"},
	} {
		_, err := read(t, strings.Replace(sample(t), c[0], c[1], 1))
		assert.ErrorContains(t, err, c[2])
	}
}
