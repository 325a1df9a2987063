package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/imgtool/imgtool/internal/named"
	"github.com/imgtool/imgtool/run"
)

func requestsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "requests", Short: "List the hosts that named runs want, and that wait for allow or deny", Args: cobra.NoArgs}
	isJSON := addFormatFlag(cmd)
	cmd.RunE = withDaemon(func(cmd *cobra.Command, daemon *run.Daemon, _ []string) (int, error) {
		_, requests, err := daemon.List(cmd.Context())
		if err != nil {
			return 0, err
		}
		if *isJSON {
			return 0, printJSON(cmd, "requests", requests)
		}
		rows := [][]string{{"RUN", "HOST", "TRIES", "LAST", "THE AGENT'S REASON"}}
		for _, r := range requests {
			if r.Private {
				r.Target += " (PRIVATE)"
			}
			rows = append(rows, []string{r.Run, r.Target, fmt.Sprint(r.Count), age(r.Last) + " ago", r.Reason})
		}
		return 0, printTable(cmd, rows)
	})
	return cmd
}

func answerCommand(verb, short, save string) *cobra.Command {
	var saves bool
	cmd := &cobra.Command{
		Use:   verb + " NAME HOST:PORT",
		Short: short,
		Args:  cobra.ExactArgs(2),
		RunE: withDaemon(func(cmd *cobra.Command, daemon *run.Daemon, args []string) (int, error) {
			allow := verb == "allow"
			if err := refuseOnCluster(args[0], "a policy can't change; edit it, and make a new run"); err != nil {
				return 0, err
			}
			if err := daemon.Answer(cmd.Context(), args[0], args[1], allow, saves); err != nil {
				return 0, err
			}
			if target, private, _ := named.ParseTarget(args[1]); allow && private {
				cmd.PrintErrf("imgtool: warning: %s is a private address, on this machine or its network\n", target)
			}
			return 0, nil
		}),
	}
	cmd.Flags().BoolVar(&saves, "save", false, save)
	return cmd
}

func approvalCommands() []*cobra.Command {
	return []*cobra.Command{
		requestsCommand(),
		answerCommand("allow", "Let a named run reach a host, at once", "also add it to the run's policy file"),
		answerCommand("deny", "Keep a named run from a host, at once", "also remove it from the run's policy file"),
	}
}
