package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/imgtool/imgtool/shim/audit"
)

func auditCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "audit verify|show FILE",
		Short: "Check or read the keeper's audit log",
		Args:  cobra.NoArgs,
		// Without this, a mistyped verb would print the help and exit 0.
		RunE: func(*cobra.Command, []string) error {
			return errors.New("audit needs verify or show; see imgtool audit --help")
		},
	}
	cmd.AddCommand(auditVerifyCommand(), auditShowCommand())
	return cmd
}

func auditVerifyCommand() *cobra.Command {
	var head string
	cmd := &cobra.Command{
		Use:   "verify FILE",
		Short: "Find the first altered, removed or reordered record, and print the head hash",
		Example: `  imgtool audit verify audit.jsonl
  imgtool audit verify audit.jsonl --head "$(cat yesterday.head)"`,
		Args: cobra.ExactArgs(1),
		RunE: withAuditLog(func(cmd *cobra.Command, log io.Reader) error {
			earlier := strings.ToLower(strings.TrimSpace(head))
			if cmd.Flags().Changed("head") && earlier == "" {
				return errors.New("--head is empty; give the hash that an earlier audit verify printed")
			}
			summary, err := audit.Verify(log, earlier)
			out := cmd.OutOrStdout()
			if errors.Is(err, audit.ErrBroken) {
				fmt.Fprintf(out, "BROKEN at %v\nintact records before it: %d\n", err, summary.Records)
				return checkFailed
			}
			if err != nil {
				return err
			}
			if summary.Torn > 0 {
				fmt.Fprintf(out, "the last %d bytes are an unfinished record, as a killed writer leaves it; it was never acknowledged\n", summary.Torn)
			}
			_, err = fmt.Fprintf(out, "intact records: %d\nhead: %s\n", summary.Records, summary.Head)
			return err
		}),
	}
	cmd.Flags().StringVar(&head, "head", "", "fail unless the chain still holds this earlier head `HASH`")
	return cmd
}

func auditShowCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "show FILE",
		Short: "Print the records, even those of a broken log",
		Args:  cobra.ExactArgs(1),
		RunE:  withAuditLog(func(cmd *cobra.Command, log io.Reader) error { return audit.Show(cmd.OutOrStdout(), log) }),
	}
}

func withAuditLog(read func(*cobra.Command, io.Reader) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		file, err := os.Open(args[0])
		if err != nil {
			return fmt.Errorf("reading the audit log: %w", err)
		}
		defer file.Close()
		return read(cmd, file)
	}
}
