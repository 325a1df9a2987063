package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/imgtool/imgtool/internal/history"
	"github.com/imgtool/imgtool/internal/history/logfiles"
	"github.com/imgtool/imgtool/shim/audit"
)

var (
	auditKinds = []audit.Kind{
		audit.Launch, audit.End, audit.Exec, audit.Fetch, audit.Push, audit.LFS, audit.Connect, audit.Request, audit.Forge,
		audit.Denial, audit.DBus, audit.Ask, audit.Answer, audit.Policy, audit.Recovery, audit.Rotate, audit.Prune,
	}
	auditOutcomes = []audit.Outcome{audit.Allowed, audit.Refused, audit.Accepted, audit.Failed, audit.Unknown}
)

type auditShowFlags struct {
	run, since, until, format string
	kinds, outcomes           []string
	summary                   bool
}

func auditShowCommand() *cobra.Command {
	var flags auditShowFlags
	var report history.Report
	cmd := &cobra.Command{
		Use:   "show [FILE]",
		Short: "Print the records or what each run did, even from a broken log",
		Example: `  imgtool audit show --summary
  imgtool audit show --run fix-login --outcome refused,failed --since 2h
  imgtool audit show audit.jsonl --kind push --format json`,
		Args: cobra.MaximumNArgs(1),
		PreRunE: func(*cobra.Command, []string) (err error) {
			report, err = flags.report()
			return err
		},
		RunE: withAuditLog(func(cmd *cobra.Command, _ string, files *logfiles.Set) error {
			return report.Write(cmd.OutOrStdout(), files)
		}),
	}
	set := cmd.Flags()
	set.StringVar(&flags.run, "run", "", "only the records of the run with this `NAME`")
	set.StringSliceVar(&flags.kinds, "kind", nil, "only records of these `KINDS`, such as push,forge")
	set.StringSliceVar(&flags.outcomes, "outcome", nil, "only records with these `OUTCOMES`, such as refused,failed")
	set.StringVar(&flags.since, "since", "", "only records from this `TIME` on, such as 90m or 2026-01-02T15:04")
	set.StringVar(&flags.until, "until", "", "only records up to this `TIME`")
	set.StringVar(&flags.format, "format", "text", "the `FORMAT`: text, or json for one object a line")
	set.BoolVar(&flags.summary, "summary", false, "print each run's pushes, pull requests, hosts and refusals")
	return cmd
}

func (f auditShowFlags) report() (history.Report, error) {
	report := history.Report{Query: history.Query{Run: f.run}, Summary: f.summary, JSON: f.format == "json"}
	q := &report.Query
	_, err := auditChoices("--format", []string{f.format}, []string{"text", "json"})
	if err == nil {
		q.Kinds, err = auditChoices("--kind", f.kinds, auditKinds)
	}
	if err == nil {
		q.Outcomes, err = auditChoices("--outcome", f.outcomes, auditOutcomes)
	}
	if err == nil && f.since != "" {
		q.Since, err = history.ParseTime(f.since, time.Now())
	}
	if err == nil && f.until != "" {
		q.Until, err = history.ParseTime(f.until, time.Now())
	}
	return report, err
}

// auditChoices refuses a mistyped word, which would otherwise read as "nothing happened".
func auditChoices[T ~string](flag string, words []string, known []T) (chosen []T, err error) {
	for _, word := range words {
		if !slices.Contains(known, T(word)) {
			return nil, fmt.Errorf("%s %q is none of %v", flag, word, known)
		}
		chosen = append(chosen, T(word))
	}
	return chosen, nil
}
