package engine

import (
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A test can't give the kernel AppArmor, so a script gives Podman's answer.
func TestPodmanLeavesCrunOnlyUnderAppArmor(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	require.NoError(t, os.WriteFile(dir+"/runc", nil, 0o755))
	require.NoError(t, os.WriteFile(dir+"/podman", []byte("#!/bin/sh\necho \"$INFO\"\n"), 0o755))
	for _, c := range []struct {
		runtime        string
		apparmor, want bool
	}{{"crun", true, true}, {"crun", false, false}, {"kata", true, false}} {
		t.Setenv("XDG_CACHE_HOME", t.TempDir())
		t.Setenv("INFO", fmt.Sprintf(`{"host": {"ociRuntime": {"name": %q}, "security": {"apparmorEnabled": %t}}}`, c.runtime, c.apparmor))
		eng, err := Open(t.Context(), "podman")
		require.NoError(t, err)
		assert.Equal(t, c.want, slices.Contains(eng.(*client).command(t.Context(), "create").Args, "--runtime="+dir+"/runc"), "%+v", c)
	}
}

func TestPodmanIsAskedAgainOnlyAfterAChange(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	t.Setenv("XDG_CACHE_HOME", dir)
	t.Setenv("CONTAINERS_CONF", dir+"/conf")
	require.NoError(t, os.WriteFile(dir+"/podman", []byte("#!/bin/sh\necho \"$INFO\"\n"), 0o755))
	version := func(answer string, remote bool) string {
		t.Setenv("INFO", fmt.Sprintf(`{"version": {"version": %q}, "host": {"serviceIsRemote": %t}}`, answer, remote))
		eng, err := Open(t.Context(), "podman")
		require.NoError(t, err)
		return eng.(*client).version
	}
	assert.Equal(t, "1", version("1", true))
	assert.Equal(t, "2", version("2", false))
	assert.Equal(t, "2", version("3", false))
	require.NoError(t, os.WriteFile(dir+"/conf", nil, 0o600))
	assert.Equal(t, "4", version("4", false))
	t.Setenv("STORAGE_DRIVER", "vfs")
	assert.Equal(t, "5", version("5", false))
}
