package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/imgtool/imgtool/images"
	"github.com/imgtool/imgtool/shim/oneline"
)

func lockCommand() *cobra.Command {
	var options images.Options
	cmd := &cobra.Command{
		Use:   "lock [NAME | SPEC.yaml]...",
		Short: "Record an image's base and package versions, for build --locked",
		Long: `Build each spec afresh, and record the base's digest and every package's version in NAME.lock.json.

The lock lies beside its spec, or in the current folder for a built-in one. With no argument it locks sandbox and seat.`,
		ValidArgsFunction: completeSpecs,
		RunE: func(cmd *cobra.Command, specs []string) error {
			plan, err := newPlan(cmd, specs, options)
			if err != nil {
				return err
			}
			paths, err := plan.Lock(cmd.Context())
			for _, path := range paths {
				fmt.Fprintln(cmd.OutOrStdout(), oneline.Text(path))
			}
			return err
		},
	}
	addSolveFlags(cmd, &options)
	return cmd
}
