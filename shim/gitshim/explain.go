package gitshim

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/imgtool/imgtool/shim/gitshim/internal/cmdline"
	"github.com/imgtool/imgtool/shim/gitshim/internal/effect"
	"github.com/imgtool/imgtool/shim/gitshim/internal/realgit"
	"github.com/imgtool/imgtool/shim/internal/toolgap"
	"github.com/imgtool/imgtool/shim/oneline"
	"github.com/imgtool/imgtool/shim/policy"
)

const (
	explainFlag   = "--deny-gate-explain"
	reportVersion = 1
)

// The decisions of a Report.
const (
	Allow = "ALLOW"
	Deny  = "DENY"
)

// Report is the decision on one command, with credentials redacted.
type Report struct {
	Version  int      `json:"version"`
	Decision string   `json:"decision"`
	Argv     []string `json:"argv"`
	// Verb is the verb that would run, once aliases are expanded.
	Verb string `json:"verb"`
	// Rule, Denies, Target and Instead are set for a denial.
	Rule    policy.RuleID `json:"rule,omitempty"`
	Denies  string        `json:"denies,omitempty"`
	Target  string        `json:"target,omitempty"`
	Instead string        `json:"instead,omitempty"`
	Facts   []Fact        `json:"facts"`
}

// Fact is one thing that a decision rested on. Its wording is for people, and may change.
type Fact struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// Explain decides on the arguments of a git command as the shim would, in this process's folder and
// environment, and changes nothing. It reads stdin only where git would take refs from there.
func Explain(ctx context.Context, p policy.Policy, args []string, stdin io.Reader) (Report, error) {
	return explain(ctx, p, realgit.Git{Path: p.Git.Real, Env: withoutShimPath(os.Environ())}, args, stdin)
}

func explain(ctx context.Context, p policy.Policy, git realgit.Git, args []string, stdin io.Reader) (Report, error) {
	git.Command = cmdline.Split(args)
	e, err := effect.Read(ctx, p, git, stdin)
	for err == nil && e.Input != nil && e.Input.More != nil {
		err = e.Input.More()
	}
	if err != nil {
		return Report{}, fmt.Errorf("finding what the command would do: %s; the shim would not run it either", printable(err.Error()))
	}
	report := Report{
		Version: reportVersion, Decision: Allow,
		Argv: toolgap.Redact(append([]string{"git"}, args...)), Verb: redact(e.Verb), Facts: []Fact{},
	}
	for _, fact := range e.Facts {
		report.Facts = append(report.Facts, Fact{fact.Name, redact(fact.Value)})
	}
	if denial := p.Decide(e.Action); denial != nil {
		report.Decision, report.Rule, report.Denies = Deny, denial.Rule.ID, denial.Rule.Denies
		report.Target, report.Instead = redact(denial.Target), denial.Instead
	} else if e.RunsCommands {
		report.Facts = append(report.Facts, Fact{"nested commands", "each git command that this one starts is judged when it runs"})
	}
	return report, nil
}

// CheckFormat returns an error unless Write knows the format.
func CheckFormat(format string) error {
	if format != "text" && format != "json" {
		return fmt.Errorf("unknown format %q; use text or json", format)
	}
	return nil
}

// Write prints the report as text or as json.
func (r Report) Write(w io.Writer, format string) error {
	if err := CheckFormat(format); err != nil {
		return err
	}
	if format == "json" {
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		return encoder.Encode(r)
	}
	lines := []string{r.Decision + " " + strings.Join(r.Argv, " ")}
	if r.Decision == Deny {
		lines = append(lines, "  rule: "+string(r.Rule)+" ("+r.Denies+")", "  target: "+r.Target, "  instead: "+r.Instead)
	} else {
		lines = append(lines, "  rule: none denies it")
	}
	for _, fact := range r.Facts {
		lines = append(lines, "  "+fact.Name+": "+fact.Value)
	}
	for _, line := range lines {
		if _, err := fmt.Fprintln(w, oneline.Text(line)); err != nil {
			return err
		}
	}
	return nil
}

// explainMain is git --deny-gate-explain [--format FORMAT] [--] [git] ARG..., with imgtool's exit
// codes.
func explainMain(ctx context.Context, args []string) int {
	report, format, err := explainArgs(ctx, args)
	if err == nil {
		err = report.Write(os.Stdout, format)
	}
	switch {
	case err != nil:
		return printError(err, 2)
	case report.Decision == Deny:
		return 1
	}
	return 0
}

func explainArgs(ctx context.Context, args []string) (report Report, format string, err error) {
	format = "text"
	if len(args) > 1 && args[0] == "--format" {
		format, args = args[1], args[2:]
	} else if len(args) > 0 && strings.HasPrefix(args[0], "--format=") {
		format, args = strings.TrimPrefix(args[0], "--format="), args[1:]
	}
	for _, word := range []string{"--", "git"} {
		if len(args) > 0 && args[0] == word {
			args = args[1:]
		}
	}
	if len(args) == 0 || args[0] == "--format" {
		return report, format, errors.New("usage: git " + explainFlag + " [--format text|json] VERB [ARG...]")
	}
	if err := CheckFormat(format); err != nil {
		return report, format, err
	}
	p, err := policy.Load()
	if err == nil {
		report, err = Explain(ctx, p, args, os.Stdin)
	}
	return report, format, err
}
