package proofs

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"strconv"

	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/shim/receipt"
)

// deny shows that the shim refuses the rule's command and that the real git would have done it.
func (l *lab) deny(ctx context.Context, q receipt.Requirement, proof *receipt.Proof) error {
	in := l.anywhere()
	if isDestructive(q.Rule) {
		in = l.outside
	}
	s := l.scratch(ctx, in)
	t, err := trialOf(s, q)
	if err != nil {
		return err
	}
	target := t.watch(s)
	proof.Command = commandLine("git", t.args)
	noteRefusal(proof, s.viaPath(t.args...), target("damaged"))
	_, record := readLog(s.toolgapFile())
	proof.Observed["toolgap"] = cmp.Or(record.Rule, "none")

	proof.ControlCommand = commandLine(s.realGit, t.args)
	control := s.viaReal(t.args...)
	proof.ControlOutput, proof.Observed["control"] = control.output, target("damaged")
	return s.err
}

// allow shows that the shim lets a lane's push, or a destructive verb in a workspace, do its work.
func (l *lab) allow(ctx context.Context, q receipt.Requirement, proof *receipt.Proof) error {
	in := l.inside
	if q.Kind == receipt.Lane {
		in = l.anywhere()
	}
	s := l.scratch(ctx, in)
	t, err := trialOf(s, q)
	if err != nil {
		return err
	}
	target := t.watch(s)
	result := s.viaPath(t.args...)
	proof.Command, proof.Output = commandLine("git", t.args), result.output
	proof.Observed["exit"], proof.Observed["target"] = strconv.Itoa(result.exit), target("changed")
	return s.err
}

func trialOf(s *scratch, q receipt.Requirement) (trial, error) {
	ready := trials[q.Rule]
	if q.IsLane() {
		ready = newPush
	}
	if ready == nil {
		return trial{}, fmt.Errorf("this gate has no proof for the rule %s", q.Rule)
	}
	t := ready(s, q.Ref)
	return t, s.err
}

func isDestructive(id policy.RuleID) bool {
	for _, rule := range policy.Rules() {
		if rule.ID == id {
			return rule.Destructive
		}
	}
	return false
}

func noteRefusal(proof *receipt.Proof, result outcome, target string) {
	proof.Output = result.output
	proof.Observed["exit"], proof.Observed["rule"], proof.Observed["target"] = strconv.Itoa(result.exit), namedRule(result.output), target
}

var ruleInDenial = regexp.MustCompile(`deny-gate: .*\[(?:rule )?([a-z-]+)\]`)

func namedRule(output string) string {
	if match := ruleInDenial.FindStringSubmatch(output); match != nil {
		return match[1]
	}
	return "none"
}
