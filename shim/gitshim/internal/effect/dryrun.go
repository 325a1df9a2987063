package effect

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/shim/gitshim/internal/realgit"
	"github.com/imgtool/imgtool/shim/policy"
)

// dryRun returns the arguments of a push that selects the same refs and sends nothing. They come
// from the parsed options, so that no -q can silence it and no --no-dry-run can make it real.
func (p *push) dryRun(own ...string) []string {
	args := []string{p.verb}
	for _, o := range p.Options {
		switch o.Name {
		case "repo", "remote", "all", "branches", "tags", "prune", "follow-tags", "receive-pack", "exec", "ipv4", "ipv6":
			args = append(args, o.String())
		}
	}
	if last, _ := p.Last("verbose", "quiet"); last.Name == "verbose" {
		args = append(args, last.String()) // it shows in git's error, should that be all that the user gets
	}
	return slices.Concat(args, own, []string{"--dry-run", "--signed=no", "--"}, p.Operands)
}

func (p *push) readDryRun(ctx context.Context) error {
	if len(p.Operands) > 1 && strings.ContainsAny(strings.Join(p.Operands[1:], ""), "\t\n") {
		p.doubt("name the commit by its hash", "a refspec with a tab or a newline") // it would break up git's report
		return nil
	}
	args, parse := p.dryRun("--porcelain", "--no-verify", "--recurse-submodules=no"), parsePorcelain
	if p.verb == "send-pack" {
		args, parse = p.dryRun("--helper-status"), parseHelperStatus
	}
	out, err := p.git.Output(ctx, args...)
	refs := parse(out)
	for _, ref := range refs {
		// Among several refs, one that is up to date is no part of the effect.
		if !ref.upToDate || !slices.ContainsFunc(refs, func(other listedRef) bool { return other.Ref != ref.Ref }) {
			ref.Forced = ref.Forced || !ref.upToDate && p.forcedByConfig(ref.Ref)
			p.add("a dry run", ref.Update)
		}
	}
	if p.denied() {
		return nil
	}
	return unlessRejected(err, refs)
}

// unlessRejected drops the failure of a dry run that listed its refs and rejected some, which the
// real push will report. Where git died instead, a second attempt might get further than this one
// saw.
func unlessRejected(err error, refs []listedRef) error {
	if failure, failed := errors.AsType[*realgit.Failure](err); failed && failure.Code != 128 && len(refs) > 0 {
		return nil
	}
	return err
}

// forcedByConfig reports whether a configured refspec forces the ref. A dry run doesn't show the +
// while the push is a fast-forward.
func (p *push) forcedByConfig(ref string) bool {
	usesConfig := len(p.refspecs) == 0 && !p.On("all", "branches", "tags") ||
		slices.ContainsFunc(p.refspecs, func(spec refspec) bool { return spec.dst == "" })
	return p.verb == "push" && usesConfig &&
		slices.ContainsFunc(p.configuredRefspecs(), func(spec refspec) bool { return spec.forced && spec.mayReach(ref) })
}

type listedRef struct {
	policy.Update
	upToDate bool
}

// parsePorcelain reads lines of the form FLAG <tab> FROM:TO <tab> SUMMARY.
func parsePorcelain(out string) []listedRef {
	var refs []listedRef
	for line := range strings.Lines(out) {
		fields := strings.Split(line, "\t")
		if len(fields) < 3 {
			continue
		}
		flag, refspec := fields[0], fields[len(fields)-2]
		to := refspec[strings.LastIndexByte(refspec, ':')+1:]
		refs = append(refs, listedRef{policy.Update{Ref: to, Forced: flag == "+", Delete: flag == "-"}, flag == "="})
	}
	return refs
}

// parseHelperStatus reads lines of the form ok|error REF [MESSAGE].
func parseHelperStatus(out string) []listedRef {
	var refs []listedRef
	for line := range strings.Lines(out) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), " ", 3)
		fields = append(fields, "", "")
		status, ref, message := fields[0], fields[1], fields[2]
		if (status == "ok" || status == "error") && message != "no match" {
			refs = append(refs, listedRef{policy.Update{Ref: ref}, message == "up to date"})
		}
	}
	return refs
}
