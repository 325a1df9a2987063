package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"

	"github.com/imgtool/imgtool/run"
	"github.com/imgtool/imgtool/shim/oneline"
)

func psCommand() *cobra.Command {
	var all, quiet bool
	cmd := &cobra.Command{Use: "ps", Short: "List the named runs", Args: cobra.NoArgs}
	isJSON := addFormatFlag(cmd)
	chosen := addEngineFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cluster, err := chosen()
		if err != nil {
			return err
		}
		runs, err := listRuns(cmd, cluster)
		if err != nil {
			return err
		}
		total := len(runs)
		runs = slices.DeleteFunc(runs, func(r run.Status) bool { return !all && r.State == "exited" })
		if *isJSON {
			return printJSON(cmd, "runs", runs)
		}
		rows := [][]string{{"NAME", "STATUS", "WAITING", "IMAGE", "ENGINE", "WORKSPACE"}}
		var names []string
		for _, r := range runs {
			rows = append(rows, []string{r.Name, describeStatus(r), fmt.Sprint(r.Waiting), r.Image, r.Engine, cmp.Or(r.Workspace, "-")})
			names = append(names, r.Name+"\n")
		}
		if quiet {
			_, err = fmt.Fprint(cmd.OutOrStdout(), strings.Join(names, ""))
			return err
		}
		err = printTable(cmd, rows)
		for _, r := range runs {
			if r.Problem != "" {
				cmd.PrintErrf("imgtool: %s: %s\n", r.Name, oneline.Text(r.Problem))
			}
		}
		if status, _ := run.AskDaemon(cmd.Context()); status.Problem != "" {
			cmd.PrintErrln("imgtool: the runs reach nothing, since", oneline.Text(status.Problem))
		}
		if total > len(runs) {
			cmd.PrintErrf("imgtool: ps -a also lists the runs that have ended (%d)\n", total-len(runs))
		}
		return err
	}
	cmd.Flags().BoolVarP(&all, "all", "a", false, "also those that have ended")
	cmd.Flags().BoolVarP(&quiet, "quiet", "q", false, "print only the names")
	return cmd
}

// listRuns returns a cluster's runs, or without one all that were started from this machine. The newest is first.
func listRuns(cmd *cobra.Command, cluster *run.Cluster) (runs []run.Status, err error) {
	if cluster != nil {
		runs, err = cluster.List(cmd.Context())
	} else {
		runs, err = listOwnRuns(cmd)
	}
	slices.SortStableFunc(runs, func(a, b run.Status) int { return b.Created.Compare(a.Created) })
	return append([]run.Status{}, runs...), err
}

func listOwnRuns(cmd *cobra.Command) ([]run.Status, error) {
	daemon, err := run.Connect(cmd.Context())
	if err != nil {
		return nil, err
	}
	local, _, err := daemon.List(cmd.Context())
	remote, unanswered := run.ClusterRuns(cmd.Context())
	if unanswered != nil {
		cmd.PrintErrln("imgtool:", oneline.Text(unanswered.Error()))
	}
	return append(local, remote...), err
}

func describeStatus(r run.Status) string {
	switch {
	case r.State == "running":
		return "running for " + age(r.Started)
	case r.State != "exited" || r.Ended.IsZero():
		return r.State
	case r.ExitCode == nil:
		return "exited " + age(r.Ended) + " ago"
	}
	return fmt.Sprintf("exited (%d) %s ago", *r.ExitCode, age(r.Ended))
}

func age(since time.Time) string { return strings.ToLower(units.HumanDuration(time.Since(since))) }

func addFormatFlag(cmd *cobra.Command) (isJSON *bool) {
	isJSON = new(bool)
	cmd.Flags().Func("format", "`FORMAT`: text or json (default: text)", func(format string) error {
		if *isJSON = format == "json"; !*isJSON && format != "text" {
			return errors.New("choose text or json")
		}
		return nil
	})
	return isJSON
}

func printJSON(cmd *cobra.Command, key string, value any) error {
	encoder := json.NewEncoder(cmd.OutOrStdout())
	encoder.SetIndent("", "  ")
	return encoder.Encode(map[string]any{"version": 1, key: value})
}

// printTable prints cells that may hold an agent's text.
func printTable(cmd *cobra.Command, rows [][]string) error {
	table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 3, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = oneline.Text(cell)
		}
		fmt.Fprintln(table, strings.TrimRight(strings.Join(row, "\t"), "\t"))
	}
	return table.Flush()
}
