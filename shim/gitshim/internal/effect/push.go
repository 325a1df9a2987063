package effect

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/shim/gitshim/internal/cmdline"
	"github.com/imgtool/imgtool/shim/gitshim/internal/realgit"
	"github.com/imgtool/imgtool/shim/policy"
)

// push is one git push or git send-pack.
type push struct {
	*reader
	cmdline.Parsed
	verb string
	// remote is empty where git picks one.
	remote   string
	refspecs []refspec
}

// readPush goes from the cheapest evidence to the dearest, and stops at the first denial: the
// command line, the local repository, a dry run against the remote, the submodules.
func (r *reader) readPush(ctx context.Context, verb string, parsed cmdline.Parsed) error {
	p, err := r.newPush(verb, parsed)
	if err != nil {
		return err
	}
	if p.readCommandLine(); r.settled() {
		return nil
	}
	if len(p.Unknown) > 0 {
		r.readUnknown(ctx, verb, p.Unknown)
		return nil
	}
	if err := p.readOwnRefs(ctx); err != nil || r.settled() {
		return err
	}
	return p.readSubmodules(ctx)
}

func (r *reader) newPush(verb string, parsed cmdline.Parsed) (*push, error) {
	repo, _ := parsed.Last("repo")
	p := &push{reader: r, Parsed: parsed, verb: verb, remote: repo.Value}
	if len(p.Operands) == 0 {
		return p, nil
	}
	if p.On("stdin") && !p.On("stateless-rpc") {
		input, err := io.ReadAll(r.stdin)
		if err != nil {
			return nil, err
		}
		r.Input = &Input{Judged: input}
		for line := range bytes.Lines(input) {
			text, _, _ := strings.Cut(strings.TrimRight(string(line), "\r\n"), "\x00")
			p.Operands = append(p.Operands, text)
		}
	}
	p.remote = p.Operands[0]
	for words := p.Operands[1:]; len(words) > 0; words = words[1:] {
		if words[0] == "tag" && len(words) > 1 && verb == "push" {
			words = words[1:]
			p.refspecs = append(p.refspecs, parseRefspec("refs/tags/"+words[0]))
		} else {
			p.refspecs = append(p.refspecs, parseRefspec(words[0]))
		}
	}
	return p, nil
}

func (p *push) add(source string, update policy.Update) {
	if slices.Contains(p.Action.Updates, update) {
		return
	}
	p.Action.Updates = append(p.Action.Updates, update)
	switch {
	case update.Delete:
		p.note("deletes, by "+source, update.Ref)
	case update.Forced:
		p.note("forces, by "+source, update.Ref)
	default:
		p.note("updates, by "+source, update.Ref)
	}
}

func (p *push) readCommandLine() {
	const source = "the command line"
	forced := p.On("force", "force-with-lease", "mirror")
	if p.On("mirror") {
		p.add(source, policy.Update{Ref: "refs/*", Forced: true})
	} else if forced && len(p.refspecs) == 0 {
		p.add(source, policy.Update{Ref: cmp.Or(p.remote, "the default remote"), Forced: true})
	}
	for _, spec := range p.refspecs {
		update := policy.Update{Ref: cmp.Or(spec.dst, spec.src, ":"), Forced: forced || spec.forced, Delete: p.On("delete") || spec.deletes()}
		switch {
		case spec.negative:
		case update.Forced, update.Delete, spec.isSpelled():
			p.add(source, update)
		case spec.dst != "" && !spec.isPattern():
			if ref, denied := p.deniedAnyway(spec.dst); denied {
				p.add(source, policy.Update{Ref: ref})
			}
		}
	}
	if namespace, given := p.git.Command.Global("--namespace"); namespace != "" || !given && p.git.Getenv("GIT_NAMESPACE") != "" {
		p.doubt("push without --namespace and GIT_NAMESPACE", "a push in a namespace")
	}
	if p.On("stateless-rpc") {
		p.doubt("use git push", "send-pack --stateless-rpc")
	}
}

// deniedAnyway reports whether a short name is denied whichever of the remote's refs it stands
// for, and returns the likeliest of them.
func (p *push) deniedAnyway(short string) (string, bool) {
	refs := []string{"refs/heads/" + short, "refs/" + short, "refs/tags/" + short, "refs/remotes/" + short, "refs/remotes/" + short + "/HEAD"}
	denied := !slices.ContainsFunc(refs, p.allows)
	if strings.HasPrefix(short, "heads/") || strings.HasPrefix(short, "tags/") {
		return refs[1], denied
	}
	return refs[0], denied
}

func (p *push) allows(ref string) bool {
	return p.policy.Decide(policy.Action{Updates: []policy.Update{{Ref: ref}}}) == nil
}

// readOwnRefs finds the refs that the push would change on this repository's remote.
func (p *push) readOwnRefs(ctx context.Context) error {
	if err := p.loadConfig(ctx); err != nil {
		return err
	}
	complete, err := p.readLocally(ctx)
	if err != nil || complete || p.settled() {
		return err
	}
	return p.readDryRun(ctx)
}

// readLocally reports whether the destinations are all known without asking the remote.
func (p *push) readLocally(ctx context.Context) (bool, error) {
	specs := p.refspecs
	if p.On("tags") {
		specs = append(slices.Clone(specs), parseRefspec("refs/tags/*"))
	}
	if slices.ContainsFunc(specs, func(spec refspec) bool { return spec.negative }) {
		return false, nil
	}
	complete := len(specs) > 0 && !p.On("all", "branches")
	for _, spec := range specs {
		known, err := p.readRefspec(ctx, spec)
		if err != nil {
			return false, err
		}
		complete = complete && known
	}
	if !complete || !p.followsTags() {
		return complete, nil
	}
	types, err := p.git.Ask(ctx, "for-each-ref", "--format=%(objecttype)", "refs/tags")
	return !strings.Contains(types, "tag"), err
}

func (p *push) readRefspec(ctx context.Context, spec refspec) (known bool, err error) {
	const source = "the local refs"
	switch {
	case spec.isPattern():
		dst := cmp.Or(spec.dst, spec.src)
		if p.overlapsLane(dst) {
			return false, nil
		}
		before, _, _ := strings.Cut(spec.src, "*")
		found, err := p.git.Ask(ctx, "for-each-ref", "--count=1", "--", before+"*", before+"*/**")
		if found != "" && strings.HasSuffix(spec.src, "*") {
			p.add(source, policy.Update{Ref: dst})
		}
		return false, err
	case spec.dst != "" || spec.src == "" || p.mapsNames():
		return spec.isSpelled(), nil
	}
	// A name that git can't resolve, or resolves in two ways, is left to the dry run.
	out, stderr, _ := p.git.Run(ctx, nil, "-c", "core.warnAmbiguousRefs=true", "rev-parse", "--verify", "--symbolic-full-name", "--end-of-options", spec.src)
	ref := strings.TrimSuffix(out, "\n")
	known = ref == spec.src && strings.HasPrefix(ref, "refs/")
	if known || stderr == "" && strings.HasPrefix(ref, "refs/") && !p.allows(ref) {
		p.add(source, policy.Update{Ref: ref})
	}
	return known, nil
}

func (p *push) overlapsLane(pattern string) bool {
	prefix, _, _ := strings.Cut(pattern, "*")
	return slices.ContainsFunc(p.policy.Git.Lanes, func(lane string) bool {
		lanePrefix, _, _ := strings.Cut(lane, "*")
		return strings.HasPrefix(prefix, lanePrefix) || strings.HasPrefix(lanePrefix, prefix)
	})
}

// mapsNames reports whether configuration may send a ref that has no destination to another name.
func (p *push) mapsNames() bool {
	if p.verb != "push" {
		return false
	}
	mode, _ := p.config.Get("push.default")
	_, configured := p.config.Get("remote." + p.remote + ".url")
	// Any other plain name may be a file in .git/remotes, which has refspecs of its own.
	return mode == "upstream" || mode == "tracking" || len(p.configuredRefspecs()) > 0 ||
		!configured && p.remote != "." && !strings.ContainsAny(p.remote, "/")
}

// configuredRefspecs returns those of the named remote, or of every remote where git picks one.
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

// readSubtree judges the git push that git subtree push ends with.
func (r *reader) readSubtree(ctx context.Context, args []string, p cmdline.Parsed) error {
	if len(p.Unknown) > 0 && slices.Contains(args, "push") {
		r.readUnknown(ctx, "subtree", p.Unknown)
		return nil
	}
	if len(p.Operands) != 3 || p.Operands[0] != "push" {
		return nil
	}
	branch := strings.TrimPrefix(p.Operands[2], "+")
	if _, after, found := strings.Cut(branch, ":"); found {
		branch = after
	}
	r.git.Command.Verb, r.git.Command.Args = "push", []string{p.Operands[1], "HEAD:refs/heads/" + branch}
	return r.readVerb(ctx)
}
