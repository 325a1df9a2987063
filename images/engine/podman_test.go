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
		t.Setenv("INFO", fmt.Sprintf(`{"host": {"ociRuntime": {"name": %q}, "security": {"apparmorEnabled": %t}}}`, c.runtime, c.apparmor))
		eng, err := Open(t.Context(), "podman")
		require.NoError(t, err)
		assert.Equal(t, c.want, slices.Contains(eng.(*client).command(t.Context(), "create").Args, "--runtime="+dir+"/runc"), "%+v", c)
	}
}
