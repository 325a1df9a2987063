package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/imgtool/imgtool/internal/history"
	"github.com/imgtool/imgtool/internal/history/logfiles"
	"github.com/imgtool/imgtool/shim/audit"
)

func auditCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "audit show|verify|rotate|prune [FILE]",
		Short: "Read, check or rotate an audit log",
		Long:  "Read, check or rotate an audit log. With no FILE, it is the log of the named runs.",
		Args:  cobra.NoArgs,
		// Without this, a mistyped verb would print the help and exit 0.
		RunE: func(*cobra.Command, []string) error {
			return errors.New("audit needs show, verify, rotate or prune; see imgtool audit --help")
		},
	}
	cmd.AddCommand(auditVerifyCommand(), auditShowCommand(), auditRotateCommand(), auditPruneCommand())
	return cmd
}

func auditVerifyCommand() *cobra.Command {
	var head string
	cmd := &cobra.Command{
		Use:   "verify [FILE]",
		Short: "Find the first altered, removed or reordered record, and print the head hash",
		Example: `  imgtool audit verify
  imgtool audit verify audit.jsonl --head "$(cat yesterday.head)"`,
		Args: cobra.MaximumNArgs(1),
		RunE: withAuditLog(func(cmd *cobra.Command, path string, files *logfiles.Set) error {
			earlier := strings.ToLower(strings.TrimSpace(head))
			if cmd.Flags().Changed("head") && earlier == "" {
				return errors.New("--head is empty; give the hash that an earlier audit verify printed")
			}
			summary, err := audit.Verify(files, earlier)
			out := cmd.OutOrStdout()
			if errors.Is(err, audit.ErrBroken) {
				// Keepers must not go on trusting a log with damage that left no stamp.
				_ = os.Remove(logfiles.Checkpoint(path))
				fmt.Fprintf(out, "BROKEN at %v\nintact records before it: %d\n", err, summary.Records-summary.Pruned)
				return checkFailed
			}
			if err != nil {
				return err
			}
			if summary.Pruned > 0 {
				fmt.Fprintf(out, "the records up to %d were pruned\n", summary.Pruned)
			}
			if summary.Torn > 0 {
				fmt.Fprintf(out, "the last %d bytes are an unfinished record, as a killed writer leaves it; it was never acknowledged\n", summary.Torn)
			}
			_, err = fmt.Fprintf(out, "intact records: %d\nhead: %s\n", summary.Records-summary.Pruned, summary.Head)
			return err
		}),
	}
	cmd.Flags().StringVar(&head, "head", "", "fail unless the chain still holds this earlier head `HASH`")
	return cmd
}

// withAuditLog opens the log and ends the command at a signal. Opening, reading or writing a pipe
// can block beyond any context's reach, and a log stays whole wherever the process ends.
func withAuditLog(work func(cmd *cobra.Command, path string, files *logfiles.Set) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		done := make(chan error, 1)
		go func() {
			path, files, err := openAuditLog(args)
			if err == nil {
				defer files.Close()
				err = work(cmd, path, files)
			}
			done <- err
		}()
		select {
		case err := <-done:
			return err
		case <-cmd.Context().Done():
			// A message might block on the same pipe.
			return couldNotCheck
		}
	}
}

func openAuditLog(args []string) (path string, files *logfiles.Set, err error) {
	if len(args) > 0 {
		path = args[0]
	} else if path, err = history.DefaultPath(); err != nil {
		return "", nil, err
	}
	files, err = logfiles.Open(path)
	switch {
	case len(args) == 0 && errors.Is(err, fs.ErrNotExist):
		err = fmt.Errorf("named runs have no audit log yet at %s; for the log of run --audit FILE, give that FILE", path)
	case err != nil:
		err = fmt.Errorf("reading the audit log: %w", err)
	}
	return path, files, err
}
