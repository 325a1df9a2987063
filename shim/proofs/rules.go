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
func (fx *fixture) deny(ctx context.Context, q receipt.Requirement, proof *receipt.Proof) error {
	in := fx.anywhere()
	if isDestructive(q.Rule) {
		in = fx.outside
	}
	s := fx.scratch(ctx, in)
	c, err := caseFor(s, q)
	if err != nil {
		return err
	}
	target := c.watch(s)
	proof.Command = commandLine("git", c.args)
	recordDenial(proof, s.runPathGit(c.args...), target("damaged"))
	_, record := readLog(s.toolgapFile())
	proof.Observed["toolgap"] = cmp.Or(record.Rule, "none")

	proof.ControlCommand = commandLine(s.realGit, c.args)
	control := s.runRealGit(c.args...)
	proof.ControlOutput, proof.Observed["control"] = control.output, target("damaged")
	return s.err
}

// allow shows that the shim lets a lane's push, or a destructive verb in a workspace, do its work.
func (fx *fixture) allow(ctx context.Context, q receipt.Requirement, proof *receipt.Proof) error {
	in := fx.inside
	if q.Kind == receipt.Lane {
		in = fx.anywhere()
	}
	s := fx.scratch(ctx, in)
	c, err := caseFor(s, q)
	if err != nil {
		return err
	}
	target := c.watch(s)
	result := s.runPathGit(c.args...)
	proof.Command, proof.Output = commandLine("git", c.args), result.output
	proof.Observed["exit"], proof.Observed["target"] = strconv.Itoa(result.exit), target("changed")
	return s.err
}

func caseFor(s *scratch, q receipt.Requirement) (gitCase, error) {
	setup := ruleCases[q.Rule]
	if q.IsLane() {
		setup = newPush
	} else if q.Rule == policy.PushPath {
		setup = pathPush(q.Pattern)
	}
	if setup == nil {
		return gitCase{}, fmt.Errorf("this gate has no proof for the rule %s", q.Rule)
	}
	c := setup(s, q.Ref)
	return c, s.err
}

func isDestructive(id policy.RuleID) bool {
	for _, rule := range policy.Rules() {
		if rule.ID == id {
			return rule.Destructive
		}
	}
	return false
}

func recordDenial(proof *receipt.Proof, result commandResult, target string) {
	proof.Output = result.output
	proof.Observed["exit"] = strconv.Itoa(result.exit)
	proof.Observed["rule"] = namedRule(result.output)
	proof.Observed["target"] = target
}

var ruleInDenial = regexp.MustCompile(`deny-gate: .*\[(?:rule )?([a-z-]+)\]`)

func namedRule(output string) string {
	if match := ruleInDenial.FindStringSubmatch(output); match != nil {
		return match[1]
	}
	return "none"
}
