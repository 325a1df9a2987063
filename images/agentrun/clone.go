package agentrun

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/imgtool/imgtool/images/agentrun/internal/clone"
	"github.com/imgtool/imgtool/images/engine"
	"github.com/imgtool/imgtool/internal/paths"
	"github.com/imgtool/imgtool/shim/keeper"
	"github.com/imgtool/imgtool/shim/policyfile"
)

// startClone makes the clone, or takes up a kept one.
func (s *session) startClone(ctx context.Context) error {
	c := s.clone
	if c == nil {
		return nil
	}
	if s.clonesIntoVolume() {
		s.undo.add(func() { s.reportPushes() })
		return s.makeVolume(c.Work, func(folder string) error { return s.fillClone(ctx, folder) })
	}
	uid, gid, _ := s.file.Launch.IDs()
	if err := c.Claim(uid, gid); err != nil {
		return err
	}
	s.undo.add(c.Release)
	if c.IsKept {
		s.say("going on in the kept clone of %q", c.Top)
	} else if err := s.fillClone(ctx, c.Work); err != nil {
		return errors.Join(err, c.Remove())
	}
	s.undo.add(func() { s.finishClone(context.WithoutCancel(ctx)) })
	return nil
}

// clonesIntoVolume reports whether the clone is a named run's own, and lasts as long as that run.
func (s *session) clonesIntoVolume() bool { return s.options.Named != nil && !s.clone.IsKept }

func (s *session) fillClone(ctx context.Context, work string) error {
	c := s.clone
	s.say("cloning %q, %s, without uncommitted files; pushes go to %s", c.Top, c.Head(), cmp.Or(c.Forge(), "that checkout"))
	for _, other := range c.Others() {
		s.say("an earlier run's work is kept; to go on in it: %s", s.resumeCommand(other))
	}
	// This keeper serves the checkout alone, so the clone needs no network and no credential.
	serving := &policyfile.File{Policy: s.file.Policy, Repositories: s.checkouts}
	_, err := outputOf(s.inClone(work, c.FillCommand()), func(launch engine.Launch) (int, error) {
		return WithKeeper(ctx, s.prepared, launch, Keeper{Config: keeper.Config{Policy: serving}})
	})
	if err != nil {
		return fmt.Errorf("cloning %q: %w", c.Top, err)
	}
	return s.refuseCredentialCopies(func() []exposed { return s.clonedTexts(work) })
}

// clonedTexts returns the places where a committed credential would now lie.
func (s *session) clonedTexts(work string) (texts []exposed) {
	work, _ = realPath(work)
	names := tokenFiles(work)[1:]
	for _, u := range upstreams(s.file) {
		if name, err := realPath(secretFile(u.credential)); err == nil && paths.Below(name, s.clone.Top) {
			names = append(names, work+strings.TrimPrefix(name, s.clone.Top))
		}
	}
	for _, name := range within(work, names) {
		texts = append(texts, exposed{fmt.Sprintf("the committed file %q", name[len(work)+1:]), readings(smallFile(name))})
	}
	return texts
}

// finishClone says what was pushed, and removes the clone unless that would lose work.
func (s *session) finishClone(ctx context.Context) {
	c, pushed := s.clone, s.reportPushes()
	unsaved, gone, err := survey(ctx, s.prepared, s.inClone(c.Work, clone.SurveyCommand(pushed, s.workspace)))
	for _, worktree := range gone {
		if !paths.Within(worktree, s.workspace) && s.options.Named == nil {
			s.warn(fmt.Sprintf("the worktree %q was outside the clone, and its uncommitted changes ended with the container", worktree))
		}
	}
	switch {
	case err != nil:
		s.say("the clone is kept, since the search for unpushed work failed: %v", err)
	case unsaved != "":
		s.say("the clone is kept, since it has %s", unsaved)
	case s.options.Named != nil:
		return // the next start needs it
	default:
		if err := c.Remove(); err != nil {
			s.warn(fmt.Sprintf("removing the clone: %v", err))
		}
		return
	}
	s.say("to go on in it: %s", s.resumeCommand(c.Folder))
	s.say("to drop it, delete that folder; never run this machine's git in it, as the agent wrote its settings")
}

// reportPushes says which refs have arrived where, and returns their commits.
func (s *session) reportPushes() (commits []string) {
	if s.keeper == nil {
		return nil
	}
	for _, r := range s.file.Repositories {
		refs := s.keeper.Pushed(r.URL)
		for _, ref := range slices.Sorted(maps.Keys(refs)) {
			s.say("%s (%.10s) arrived at %s", ref, refs[ref], cmp.Or(r.Checkout, r.URL))
			commits = append(commits, refs[ref])
		}
	}
	if commits == nil {
		s.say("nothing was pushed")
	}
	return commits
}

// inClone returns the launch of one of imgtool's own commands on a clone.
func (s *session) inClone(work string, command []string) engine.Launch {
	launch := s.ownLaunch(command...)
	launch.WorkDir, launch.Mounts = s.workspace, append(launch.Mounts, engine.Mount{Source: work, Target: s.workspace, Own: true})
	return launch
}

func (s *session) resumeCommand(kept string) string {
	return "imgtool run " + shellWord(cmp.Or(s.options.Image, "IMAGE")) + " --clone " + shellWord(kept)
}

func shellWord(text string) string {
	quoted, err := syntax.Quote(text, syntax.LangBash)
	if err != nil {
		return fmt.Sprintf("%q", text)
	}
	return quoted
}
