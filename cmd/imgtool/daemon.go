package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/imgtool/imgtool/run"
	"github.com/imgtool/imgtool/shim/oneline"
)

func daemonCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "daemon status|start|stop",
		Short: "Control the daemon that owns your named runs, which starts when it is needed",
		Args:  cobra.NoArgs,
		// Without this, a mistyped verb would print the help and exit 0.
		RunE: func(*cobra.Command, []string) error {
			return errors.New("daemon needs status, start or stop; see imgtool daemon --help")
		},
	}
	cmd.AddCommand(daemonStatusCommand(), &cobra.Command{
		Use:   "start",
		Short: "Start the daemon, unless it is running",
		Args:  cobra.NoArgs,
		RunE: withDaemon(func(cmd *cobra.Command, daemon *run.Daemon, _ []string) (int, error) {
			_, _, err := daemon.List(cmd.Context()) // fails if it is of another version
			return 0, err
		}),
	}, &cobra.Command{
		Use:   "stop",
		Short: "Stop the daemon; the runs go on, but reach nothing until it starts again",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if status, _ := run.AskDaemon(cmd.Context()); status.Running > 0 {
				cmd.PrintErrf("imgtool: the active runs (%d) go on, but reach nothing until imgtool daemon start\n", status.Running)
			}
			return run.StopDaemon(cmd.Context())
		},
	})
	return cmd
}

func daemonStatusCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "status", Short: "Exit 0 if the daemon is running and its audit log is intact", Args: cobra.NoArgs}
	isJSON := addFormatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		status, err := run.AskDaemon(cmd.Context())
		switch {
		case errors.Is(err, run.ErrNoDaemon):
			cmd.PrintErrln("imgtool:", err)
			return checkFailed
		case err != nil:
			return err
		case *isJSON:
			err = printJSON(cmd, "daemon", status)
		default:
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "pid: %d\nversion: %s\nactive runs: %d\naudit log: %s\n",
				status.PID, status.Version, status.Running, status.Log)
		}
		if err == nil && status.Problem != "" {
			cmd.PrintErrln("imgtool:", oneline.Text(status.Problem))
			return checkFailed
		}
		return err
	}
	return cmd
}
