package effect

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/shim/gitshim/internal/realgit"
	"github.com/imgtool/imgtool/shim/policy"
)

const byLocalRefs = "the local refs"

// readLocally finds the push's destinations from local refs, without contacting the remote. It
// reports whether all are known, which they are only where the command spells them in full.
func (p *push) readLocally(ctx context.Context) (complete bool, err error) {
	specs := p.refspecs
	if p.On("tags") {
		specs = append(slices.Clone(specs), parseRefspec("refs/tags/*"))
	}
	if slices.ContainsFunc(specs, func(spec refspec) bool { return spec.negative }) {
		return false, nil
	}
	complete = len(specs) > 0 && !p.On("all", "branches")
	for _, spec := range specs {
		known := spec.hasFullDestination()
		if spec.isPattern() {
			p.readPattern(ctx, spec)
		} else if spec.dst == "" && spec.src != "" && !p.mayRename(spec.src) {
			known = p.readName(ctx, spec.src)
			if p.denied() {
				return false, nil
			}
		}
		complete = complete && known
	}
	if !complete || !p.followsTags() {
		return complete, nil
	}
	types, err := p.git.Output(ctx, "for-each-ref", "--format=%(objecttype)", "refs/tags")
	return !strings.Contains(types, "tag"), err
}

// readPattern denies a pattern that matches something and can't land in any lane.
func (p *push) readPattern(ctx context.Context, spec refspec) {
	dst := cmp.Or(spec.dst, spec.src)
	dstPrefix, _, _ := strings.Cut(dst, "*")
	if !strings.HasSuffix(spec.src, "*") || slices.ContainsFunc(p.policy.Git.Lanes, func(lane string) bool {
		lanePrefix, _, _ := strings.Cut(lane, "*")
		return strings.HasPrefix(dstPrefix, lanePrefix) || strings.HasPrefix(lanePrefix, dstPrefix)
	}) {
		return
	}
	// Here * stops at a slash. If git fails, so will the dry run.
	if found, _ := p.git.Output(ctx, "for-each-ref", "--count=1", "--", spec.src, spec.src+"/**"); found != "" {
		p.add(byLocalRefs, policy.Update{Ref: dst})
	}
}

// readName judges a refspec that is one name, and reports whether that is its destination in full.
func (p *push) readName(ctx context.Context, name string) bool {
	out, _ := p.git.Output(ctx, "-c", "core.warnAmbiguousRefs=true",
		"rev-parse", "--verify", "--symbolic-full-name", "--end-of-options", name)
	ref := strings.TrimSuffix(out, "\n")
	if !strings.HasPrefix(ref, "refs/") {
		// Git will report a name that it can't resolve, but a protected one says enough.
		ref = "refs/heads/" + branchName(name)
		if denial := p.decideOn(ref); denial != nil && denial.Rule.ID == policy.PushProtected {
			p.add(byCommandLine, policy.Update{Ref: ref})
		}
		return false
	}
	// A remote that is neither configured nor a path may be a file in .git/remotes, with refspecs
	// of its own.
	_, configured := p.config.Get("remote." + p.remote + ".url")
	known := ref == name && (configured || strings.Contains(p.remote, "/"))
	if known || !p.allows(ref) {
		p.add(byLocalRefs, policy.Update{Ref: ref})
	}
	return known
}

func branchName(name string) string {
	return strings.TrimPrefix(strings.TrimPrefix(name, "refs/"), "heads/")
}

// mayRename reports whether configuration may send a name to another one on the remote.
func (p *push) mayRename(name string) bool {
	mode, _ := p.config.Get("push.default")
	branch := branchName(name)
	hasOtherUpstream := slices.ContainsFunc(p.config, func(s realgit.Setting) bool {
		return s.Key == "branch."+branch+".merge" && s.Value != "refs/heads/"+branch
	})
	return p.verb == "push" &&
		(len(p.configuredRefspecs()) > 0 || hasOtherUpstream && (mode == "upstream" || mode == "tracking"))
}

// configuredRefspecs returns the push refspecs of the named remote, or of every remote where git
// picks one.
func (p *push) configuredRefspecs() []refspec {
	var specs []refspec
	for _, s := range p.config {
		name, isRemote := strings.CutPrefix(s.Key, "remote.")
		if name, isPush := strings.CutSuffix(name, ".push"); isRemote && isPush && (p.remote == "" || name == p.remote) {
			specs = append(specs, parseRefspec(s.Value))
		}
	}
	return specs
}

func (p *push) followsTags() bool {
	if option, given := p.Last("follow-tags"); given {
		return !option.Negated
	}
	value, _ := p.config.Get("push.followtags")
	return p.verb == "push" && !realgit.IsOff(value)
}
