package main

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/imgtool/imgtool/shim/gitshim"
	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/shim/policyfile"
)

func explainCommand() *cobra.Command {
	var policyPath, format string
	cmd := &cobra.Command{
		Use:   "explain [--policy FILE] [--format text|json] -- git ARG...",
		Short: "Print the shim's decision on a git command, without running it",
		Long: `Print the shim's decision on a git command, its rule and the facts that it rests on.

The command is judged in the current folder and is not run. Where only the remote can say where a
push would land, it is asked with a dry run.

Exit codes: 0 ALLOW, 1 DENY, 2 could not check.`,
		Example:               "  imgtool explain -- git push origin HEAD:main",
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 || filepath.Base(args[0]) != "git" {
				return errors.New("explain needs a git command, as in: imgtool explain -- git push origin main")
			}
			if err := gitshim.CheckFormat(format); err != nil {
				return err
			}
			p, err := explainPolicy(policyPath)
			if err != nil {
				return err
			}
			report, err := gitshim.Explain(cmd.Context(), p, args[1:], cmd.InOrStdin())
			if err != nil {
				return err
			}
			if err := report.Write(cmd.OutOrStdout(), format); err != nil || report.Decision == gitshim.Allow {
				return err
			}
			return checkFailed
		},
	}
	cmd.Flags().SetInterspersed(false) // what follows git is git's, also without --
	cmd.Flags().StringVar(&policyPath, "policy", "", "policy `FILE` (default: the one in force here, or the compiled-in one)")
	cmd.Flags().StringVar(&format, "format", "text", "text or json")
	return cmd
}

func explainPolicy(path string) (p policy.Policy, err error) {
	if path == "" {
		p, err = policy.Load()
	} else {
		var file *policyfile.File
		if file, err = policyfile.Load(path); err == nil {
			p = file.Policy
		}
	}
	if err != nil {
		return p, err
	}
	// A policy names the git of an image, which this machine may keep elsewhere.
	if _, err := exec.LookPath(p.Git.Real); err != nil {
		if p.Git.Real, err = exec.LookPath("git"); err != nil {
			return p, fmt.Errorf("%w; install git", err)
		}
	}
	return p, nil
}
