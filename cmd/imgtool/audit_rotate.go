package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/imgtool/imgtool/internal/history/logfiles"
	"github.com/imgtool/imgtool/shim/audit"
)

func auditRotateCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "rotate [FILE]",
		Short: "Move the records so far to a file beside the log, and print its name",
		Args:  cobra.MaximumNArgs(1),
		RunE: withAuditLog(func(cmd *cobra.Command, path string, _ *logfiles.Set) error {
			log, err := audit.Open(path)
			if err != nil {
				return err
			}
			rotated, err := log.Rotate()
			if err == nil {
				fmt.Fprintln(cmd.OutOrStdout(), rotated)
			}
			return err
		}),
	}
}

func auditPruneCommand() *cobra.Command {
	var keep int
	cmd := &cobra.Command{
		Use:   "prune [FILE] --keep N",
		Short: "Delete the oldest rotated files, with a record of that, and print their names",
		Args:  cobra.MaximumNArgs(1),
		RunE: withAuditLog(func(cmd *cobra.Command, path string, _ *logfiles.Set) error {
			log, err := audit.Open(path)
			if err != nil {
				return err
			}
			deleted, err := log.Prune(keep)
			for _, name := range deleted {
				fmt.Fprintln(cmd.OutOrStdout(), name)
			}
			if err != nil {
				return err
			}
			// This spares the next launch from reading the log.
			return log.Check()
		}),
	}
	cmd.Flags().IntVar(&keep, "keep", 0, "keep the newest `N` rotated files")
	_ = cmd.MarkFlagRequired("keep")
	return cmd
}
