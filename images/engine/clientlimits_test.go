package engine

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A wrapper leaves flags out, as the engines do with limits that the kernel lacks.
func TestDiscardedLimitsRefuseTheLaunch(t *testing.T) {
	prepared := prepare(t, openEngine(t, "docker"), busybox(t))
	docker, err := exec.LookPath("docker")
	require.NoError(t, err)
	dir := t.TempDir()
	wrapper := "#!/bin/sh\nfor arg; do shift; case $arg in $DISCARD*) ;; *) set -- \"$@\" \"$arg\"; esac; done\nexec " + docker + ` "$@"`
	require.NoError(t, os.WriteFile(filepath.Join(dir, "docker"), []byte(wrapper), 0o755))
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	for discarded, want := range map[string]string{
		"--memory": "the memory cgroup", "--memory-swap": "count swap", "--cpu-": "--cpus", "--pids-limit": "--pids-limit",
	} {
		t.Setenv("DISCARD", discarded)
		var out bytes.Buffer
		_, err := prepared.Run(t.Context(), Launch{Limits: Limits{Memory: 32 << 20, CPUs: 1, Pids: 20}, Stdout: &out})
		require.ErrorContains(t, err, want)
		assert.Empty(t, out.String(), "the command ran")
	}
}
