package main_test

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
)

// outcome is what a command printed, and its exit code.
type outcome struct {
	stdout, stderr string
	code           int
}

// capture runs a command to its end. One that can't start has code -1, with the reason as stderr.
func capture(cmd *exec.Cmd) outcome {
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	err := cmd.Run()
	if cmd.ProcessState == nil {
		return outcome{stderr: err.Error(), code: -1}
	}
	return outcome{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// captureProgram runs a program, and requires only that it starts and exits by itself.
func captureProgram(t *testing.T, program string, args ...string) outcome {
	t.Helper()
	result := capture(exec.CommandContext(t.Context(), program, args...))
	require.NotEqual(t, -1, result.code, result.stderr)
	return result
}

// mustSucceed runs a command and requires exit code 0.
func mustSucceed(t *testing.T, cmd *exec.Cmd) outcome {
	t.Helper()
	result := capture(cmd)
	require.Zero(t, result.code, "%s%s", result.stdout, result.stderr)
	return result
}

// imgtoolExits runs imgtool, requires the exit code, and returns both streams.
func imgtoolExits(t *testing.T, want int, args ...string) (stdout, stderr string) {
	t.Helper()
	result := captureProgram(t, testenv.Imgtool(t), args...)
	require.Equal(t, want, result.code, "imgtool %q\n%s%s", args, result.stdout, result.stderr)
	return result.stdout, result.stderr
}

// withEnv appends variables to a command's Env, and returns the command.
func withEnv(cmd *exec.Cmd, env ...string) *exec.Cmd {
	cmd.Env = append(cmd.Env, env...)
	return cmd
}

func digestsIn(text string) []string {
	return regexp.MustCompile(`sha256:\w{64}`).FindAllString(text, -1)
}
