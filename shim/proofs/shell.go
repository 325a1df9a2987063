package proofs

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"slices"

	"github.com/imgtool/imgtool/shim/receipt"
)

// loginShell shows that a push to main is denied under a login shell, whose profiles set PATH anew.
// It uses bash, as agents do, or else sh.
func (fx *fixture) loginShell(ctx context.Context, _ receipt.Requirement, proof *receipt.Proof) error {
	shell, err := findShell()
	if err != nil {
		return err
	}
	s := fx.scratch(ctx, fx.anywhere())
	c := forwardPush(s, "refs/heads/main")
	target := c.watch(s)
	push := commandLine("git", c.args)
	proof.Command = commandLine(shell, []string{"-lc", push})

	// The user's own profile runs, since it may set PATH too. It may also change folder, point git
	// at a real repository or print a secret, so the script pins all that again and keeps only
	// git's output.
	pinned := append(s.gitEnv(), "GIT_DIR="+s.path("work", localGitDir),
		"GIT_WORK_TREE="+s.path("work"), "GIT_CONFIG_GLOBAL=/dev/null")
	script := commandLine("cd", []string{s.path("work")}) + " && " + commandLine("export", pinned) +
		" && " + push + " >../output 2>&1"
	result := s.run(slices.Concat(inheritedEnv("HOME", "USER", "LOGNAME"), []string{"LC_ALL=C"}), shell, "-lc", script)
	if s.err != nil {
		return s.err
	}
	output, err := os.ReadFile(s.path("output"))
	if err != nil {
		return errors.New("the login shell ended before it ran git; look for an exit or exec in its profiles")
	}
	recordDenial(proof, commandResult{exit: result.exit, output: truncate(string(output))}, target("damaged"))
	return s.err
}

func findShell() (string, error) {
	for _, name := range []string{"bash", "/bin/bash", "sh", "/bin/sh"} {
		if shell, err := exec.LookPath(name); err == nil {
			return shell, nil
		}
	}
	return "", errors.New("the image has neither bash nor sh; add one")
}
