package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/imgtool/imgtool/images/engine"
	"github.com/imgtool/imgtool/internal/userdirs"
	"github.com/imgtool/imgtool/shim/oneline"
)

func cacheCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "cache",
		Short: "Show what imgtool keeps, on disk and in Podman and Docker",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return printCache(cmd, "") },
	}
	command.AddCommand(&cobra.Command{
		Use:   "prune",
		Short: "Remove what imgtool keeps, except for what a running command uses",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := engine.PruneCache(cmd.Context()); err != nil {
				return err
			}
			return printCache(cmd, "still in use:\n")
		},
	})
	return command
}

func printCache(cmd *cobra.Command, heading string) error {
	all, err := engine.ListCache(cmd.Context())
	if len(all) == 0 && err == nil {
		heading = "the cache is empty\n"
	}
	table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	fmt.Fprint(table, heading)
	for _, kept := range all {
		size := fmt.Sprintf("%.1f MB", float64(kept.Bytes)/1e6)
		if kept.Bytes < 0 {
			size = "unknown"
		}
		fmt.Fprintf(table, "%10s\t%s\t%s\n", size, cmp.Or(kept.Engine, "folder"), oneline.Text(kept.Name))
	}
	err = errors.Join(err, table.Flush())
	state, _ := userdirs.State()
	for _, kept := range []string{"clones", "runs"} {
		if entries, _ := os.ReadDir(filepath.Join(state, kept)); state != "" && len(entries) > 0 {
			cmd.PrintErrf("imgtool: %s holds agents' work (%d), which is never pruned\n", oneline.Text(filepath.Join(state, kept)), len(entries))
		}
	}
	return err
}
