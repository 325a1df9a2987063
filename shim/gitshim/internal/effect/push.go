package effect

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/shim/gitshim/internal/cmdline"
	"github.com/imgtool/imgtool/shim/policy"
)

const byCommandLine = "the command line"

// push is one git push or git send-pack.
type push struct {
	*reader
	cmdline.Parsed
	verb string
	// remote is empty where git picks one.
	remote   string
	refspecs []refspec
}

// readPush finds the refs that a push would change. It goes from the cheapest source to the most
// expensive, and stops at the first denial: the command line, the local repository, a dry run
// against the remote, the submodules.
func (r *reader) readPush(ctx context.Context, verb string, parsed cmdline.Parsed) error {
	p, err := r.newPush(verb, parsed)
	if err != nil {
		return err
	}
	p.readCommandLine()
	if r.denied() {
		return nil
	}
	if len(p.Unknown) > 0 {
		r.readUnknown(ctx, verb, p.Unknown)
		return nil
	}
	if err := r.loadConfig(ctx); err != nil {
		return err
	}
	complete, err := p.readLocally(ctx)
	if err == nil && !complete && !r.denied() {
		err = p.readDryRun(ctx)
	}
	if err != nil || r.denied() {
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
	forced := p.On("force", "force-with-lease", "mirror")
	if p.On("mirror") {
		p.add(byCommandLine, policy.Update{Ref: "refs/*", Forced: true})
	} else if forced && len(p.refspecs) == 0 {
		p.add(byCommandLine, policy.Update{Ref: cmp.Or(p.remote, "the default remote"), Forced: true})
	}
	for _, spec := range p.refspecs {
		update := policy.Update{
			Ref:    cmp.Or(spec.dst, spec.src, ":"),
			Forced: forced || spec.forced,
			Delete: p.On("delete") || spec.deletes(),
		}
		switch {
		case spec.negative:
		case update.Forced, update.Delete, spec.hasFullDestination():
			p.add(byCommandLine, update)
		case spec.dst != "" && !spec.isPattern():
			if ref, denied := p.deniedUnderEveryName(spec.dst); denied {
				p.add(byCommandLine, policy.Update{Ref: ref})
			}
		}
	}
	namespace, given := p.git.Command.Global("--namespace")
	if namespace != "" || !given && p.git.Getenv("GIT_NAMESPACE") != "" {
		p.doubt("push without --namespace and GIT_NAMESPACE", "a push in a namespace")
	}
	if p.On("stateless-rpc") {
		p.doubt("use git push", "send-pack --stateless-rpc")
	}
}

// deniedUnderEveryName reports whether a short name is denied whichever of the remote's refs it
// stands for, and returns the likeliest of them.
func (p *push) deniedUnderEveryName(short string) (string, bool) {
	refs := []string{
		"refs/heads/" + short, "refs/" + short, "refs/tags/" + short,
		"refs/remotes/" + short, "refs/remotes/" + short + "/HEAD",
	}
	denied := !slices.ContainsFunc(refs, p.allows)
	if strings.HasPrefix(short, "heads/") || strings.HasPrefix(short, "tags/") {
		return refs[1], denied
	}
	return refs[0], denied
}

func (p *push) decideOn(ref string) *policy.Denial {
	return p.policy.Decide(policy.Action{Updates: []policy.Update{{Ref: ref}}})
}

func (p *push) allows(ref string) bool { return p.decideOn(ref) == nil }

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
