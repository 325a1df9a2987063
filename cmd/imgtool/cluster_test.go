package main

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/imgtool/imgtool/ci/testenv"
)

// The tests that need a cluster are in ci/cluster.
func TestWhatCannotWorkOnKubernetesIsRefusedWithItsReason(t *testing.T) {
	const run = "run registry.example.com/agent --engine kubernetes "
	for args, want := range map[string]string{
		run + "--workspace .":                      "--workspace does not work on Kubernetes: a pod can't see",
		run + "--clone .":                          "--clone does not work on Kubernetes",
		run + "-v a:/a":                            "--mount does not work on Kubernetes",
		run + "-p 3000":                            "use kubectl port-forward",
		run + "--pids-limit 100":                   "podPidsLimit",
		run + "--dry-run --audit log":              "--audit does not work on Kubernetes",
		run + "--name Fix_it":                      "is no name for a run on Kubernetes",
		run + "--pending-timeout=-1m":              "is negative",
		run + "--name=":                            "--name is empty",
		run + "--runtime-class=":                   "--runtime-class is empty",
		run + "-- echo \xff":                       "only UTF-8",
		run:                                        "--engine kubernetes needs it",
		"run sandbox --dry-run":                    "--dry-run needs --engine kubernetes",
		"ps --namespace agents":                    "--namespace needs --engine kubernetes",
		"rm --engine docker fix":                   "--engine takes only kubernetes here",
		"prove a --receipts r --node-selector a=b": "--node-selector needs --engine kubernetes",
	} {
		cmd := exec.Command(testenv.Imgtool(t), strings.Fields(args)...)
		cmd.Dir = t.TempDir()
		cmd.Env = []string{"HOME=" + cmd.Dir, "PATH=" + cmd.Dir}
		out, _ := cmd.CombinedOutput()
		assert.Equal(t, 2, cmd.ProcessState.ExitCode(), args)
		assert.Contains(t, string(out), want, args)
	}
}
