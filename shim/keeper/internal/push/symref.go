package push

import (
	"bufio"
	"context"
	"fmt"
	"strings"

	"github.com/imgtool/imgtool/shim/audit"
	"github.com/imgtool/imgtool/shim/keeper/internal/pkt"
	"github.com/imgtool/imgtool/shim/keeper/internal/remote"
	"github.com/imgtool/imgtool/shim/keeper/internal/verdict"
	"github.com/imgtool/imgtool/shim/policy"
)

// checkSymbolic refuses a push to a ref that upstream keeps as a symbolic ref to one that may not
// be pushed: the push would move that one.
func (g *Gate) checkSymbolic(ctx context.Context, a *advertisement, refs []audit.Ref) error {
	var existing []string
	for _, ref := range refs {
		// A symbolic ref has its target's value. So upstream needn't be asked about a ref that has
		// the value that this keeper last pushed, if no forbidden ref has that value too.
		_, shared := g.forbiddenRefWithSameValue(a, ref.Name)
		if !isZero(ref.Old) && (shared || !g.lastPushedByKeeper(ref)) {
			existing = append(existing, ref.Name)
		}
	}
	if len(existing) == 0 {
		return nil
	}
	targets, err := g.resolve(ctx, a, existing)
	if err != nil {
		return fmt.Errorf("asking upstream for symbolic refs: %w", err)
	}
	for _, ref := range refs {
		if target, known := targets[ref.Name]; known {
			err = verdict.Check(g.Policy, []policy.Update{{Ref: target}})
		} else if other, found := g.forbiddenRefWithSameValue(a, ref.Name); found && !g.lastPushedByKeeper(ref) {
			err = verdict.Undecided(g.Policy,
				fmt.Sprintf("%s may be a symbolic ref to %s, and upstream does not say", ref.Name, other),
				"push to a new ref, or have upstream offer git's protocol version 2")
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (g *Gate) lastPushedByKeeper(ref audit.Ref) bool {
	id, _ := g.pushed.Load(ref.Name)
	return id == ref.Old
}

// forbiddenRefWithSameValue returns a ref that may not be pushed and has the same value as this
// one.
func (g *Gate) forbiddenRefWithSameValue(a *advertisement, name string) (string, bool) {
	if value := a.refs[name]; value != "" {
		for other, id := range a.refs {
			if id == value && verdict.Check(g.Policy, []policy.Update{{Ref: other}}) != nil {
				return other, true
			}
		}
	}
	return "", false
}

// resolve returns the target of each ref, which is the ref itself unless it is symbolic. Only
// protocol version 2 can tell; without it the result is empty.
func (g *Gate) resolve(ctx context.Context, a *advertisement, names []string) (map[string]string, error) {
	if !g.speaksVersion2.Load() {
		opening, err := g.Upstream.Advertise(ctx, remote.UploadPack, remote.Version2)
		if err != nil {
			return nil, err
		}
		first, err := pkt.NewReader(opening).Data()
		_ = opening.Close()
		if err != nil || strings.TrimSpace(string(first)) != "version 2" {
			return nil, err
		}
		g.speaksVersion2.Store(true)
	}
	query := pkt.Line("command=ls-refs")
	if a.format != "sha1" {
		query += pkt.Line("object-format=" + a.format)
	}
	query += pkt.Delim + pkt.Line("symrefs")
	for _, name := range names {
		query += pkt.Line("ref-prefix " + name)
	}
	response, err := g.Upstream.Call(ctx, remote.UploadPack, remote.Version2, strings.NewReader(query+pkt.Flush))
	if err != nil {
		return nil, err
	}
	defer response.Close()
	targets := map[string]string{}
	return targets, pkt.NewReader(bufio.NewReader(response)).Lines(func(line string) error {
		words := strings.Split(line, " ")
		if len(words) < 2 || !isObjectID(words[0]) {
			return fmt.Errorf("it answers %q", line)
		}
		targets[words[1]] = words[1]
		for _, attribute := range words[2:] {
			if target, found := strings.CutPrefix(attribute, "symref-target:"); found {
				targets[words[1]] = target
			}
		}
		return nil
	})
}
