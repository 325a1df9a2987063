package main

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/imgtool/imgtool/internal/agents"
	"github.com/imgtool/imgtool/internal/userpolicy"
	"github.com/imgtool/imgtool/shim/oneline"
)

func initCommand() *cobra.Command {
	var forge string
	cmd := &cobra.Command{
		Use:   "init [claude|codex]",
		Short: "Write a policy for this checkout's remote",
		Long: `Init writes a commented policy for the checkout that you are in, and prints its path. imgtool run
then uses it for that checkout. The file lies outside the checkout, where no agent can write it.

If the policy exists, init only prints its path.`,
		Example: `  imgtool init
  $EDITOR "$(imgtool init)"`,
		Args:      cobra.MaximumNArgs(1),
		ValidArgs: agents.Names(),
		RunE: func(cmd *cobra.Command, args []string) error {
			w, err := userpolicy.Init(cmd.Context(), ".", cmp.Or(args...), forge)
			if err != nil {
				return err
			}
			fmt.Fprintln(cmd.OutOrStdout(), w.Path)
			for _, line := range nextSteps(w) {
				fmt.Fprintln(cmd.ErrOrStderr(), "imgtool:", oneline.Text(line))
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&forge, "forge", "", "the remote's `KIND` of forge: github, gitlab or gitea (default: guessed from its host)")
	return cmd
}

func nextSteps(w userpolicy.Written) (lines []string) {
	switch {
	case w.Existed:
		return []string{"that policy exists, and is unchanged; edit it, or delete it to start again"}
	case w.URL == "":
		lines = append(lines, "the checkout has no remote on a server, so pushes will arrive in the checkout")
	case w.Token == "":
		lines = append(lines, "pushes will go to "+w.URL+", with your ssh agent or keys")
	default:
		lines = append(lines, "pushes will go to "+w.URL+"; export a token for it as "+w.Token)
	}
	if w.URL != "" && w.Forge == "" {
		lines = append(lines, "for pull requests, set forge in that policy")
	}
	return append(lines, "then start an agent: imgtool run "+cmp.Or(w.Agent, "claude")+" --clone .")
}
