package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/imgtool/imgtool/run"
)

func dashboardCommand() *cobra.Command {
	var port uint16
	cmd := &cobra.Command{
		Use:   "dashboard",
		Short: "Print a link to the page that shows your named runs; it works once, within 5 minutes",
		Args:  cobra.NoArgs,
		RunE: withDaemon(func(cmd *cobra.Command, daemon *run.Daemon, _ []string) (int, error) {
			url, err := daemon.Dashboard(cmd.Context(), port)
			if err == nil {
				_, err = fmt.Fprintln(cmd.OutOrStdout(), url)
			}
			return 0, err
		}),
	}
	cmd.Flags().Uint16Var(&port, "port", 0, "listen on this `PORT`, as for ssh -L (default: a free one)")
	return cmd
}
