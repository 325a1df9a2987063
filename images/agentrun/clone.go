package agentrun

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"mvdan.cc/sh/v3/syntax"

	"github.com/imgtool/imgtool/images/agentrun/internal/clone"
	"github.com/imgtool/imgtool/images/engine"
	"github.com/imgtool/imgtool/internal/paths"
	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/keeper"
	"github.com/imgtool/imgtool/shim/policyfile"
)

// surveyTimeout bounds the search for unsaved work, which runs the agent's own git settings.
const surveyTimeout = 2 * time.Minute

// startClone makes the clone, or takes up a kept one.
func (s *session) startClone(ctx context.Context) error {
	c := s.clone
	if c == nil {
		return nil
	}
	uid, gid, _ := s.file.Launch.IDs()
	if err := c.Claim(uid, gid); err != nil {
		return err
	}
	s.undo.add(c.Release)
	if c.IsKept {
		s.say("going on in the kept clone of %q", c.Top)
	} else if err := s.fillClone(ctx); err != nil {
		return errors.Join(fmt.Errorf("cloning %q: %w", c.Top, err), c.Remove())
	}
	s.undo.add(func() { s.finishClone(context.WithoutCancel(ctx)) })
	return nil
}

func (s *session) fillClone(ctx context.Context) error {
	c := s.clone
	s.say("cloning %q, %s, without uncommitted files; pushes go to %s", c.Top, c.Head(), cmp.Or(c.Forge(), "that checkout"))
	for _, other := range c.Others() {
		s.say("an earlier run's work is kept in %q; --clone takes that folder too", other)
	}
	// This keeper serves the checkout alone, so the clone needs no network and no credential.
	serving := &policyfile.File{Policy: s.file.Policy, Repositories: s.checkouts}
	_, err := s.inClone(c.FillCommand(), func(launch engine.Launch) (int, error) {
		return WithKeeper(ctx, s.prepared, launch, Keeper{Config: keeper.Config{Policy: serving}})
	})
	if err != nil {
		return err
	}
	return s.refuseCredentialCopies(s.clonedTexts)
}

// clonedTexts returns the places where a committed credential would now lie.
func (s *session) clonedTexts() (texts []exposed) {
	work, _ := realPath(s.clone.Work)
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
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	survey, err := s.inClone(clone.SurveyCommand(pushed), func(launch engine.Launch) (int, error) {
		return s.prepared.Run(ctx, launch)
	})
	switch unsaved := clone.Unsaved(survey); {
	case err != nil:
		s.say("the clone is kept, since the search for unpushed work failed: %v", err)
	case unsaved != "":
		s.say("the clone is kept, since it has %s", unsaved)
	default:
		if err := c.Remove(); err != nil {
			s.warn(fmt.Sprintf("removing the clone: %v", err))
		}
		return
	}
	s.say("to go on in it: imgtool run %s --clone %s", shellWord(cmp.Or(s.options.Image, "IMAGE")), shellWord(c.Folder))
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

// inClone runs one of imgtool's own commands in a container that has the clone and no other share.
func (s *session) inClone(command []string, run func(engine.Launch) (int, error)) (output string, err error) {
	var stdout, stderr cappedBuffer
	code, err := run(engine.Launch{
		Entrypoint: []string{gate.Entrypoint}, Command: command, User: s.launch.User, WorkDir: s.workspace,
		Mounts: append(slices.DeleteFunc(slices.Clone(s.launch.Mounts), func(m engine.Mount) bool {
			return m.Target != gate.PolicyFile && m.Target != "/etc/passwd"
		}), engine.Mount{Source: s.clone.Work, Target: s.workspace, Own: true}),
		DropCaps: true, Limits: s.launch.Limits, Stdout: &stdout, Stderr: &stderr,
	})
	if err == nil && code != 0 {
		err = fmt.Errorf("exit code %d in the container: %.1000q", code, strings.TrimSpace(string(stderr)))
	}
	return string(stdout), err
}

// cappedBuffer keeps the first megabyte of a stream.
type cappedBuffer []byte

func (b *cappedBuffer) Write(p []byte) (int, error) {
	*b = append(*b, p[:min(len(p), 1<<20-len(*b))]...)
	return len(p), nil
}

func shellWord(text string) string {
	quoted, err := syntax.Quote(text, syntax.LangBash)
	if err != nil {
		return fmt.Sprintf("%q", text)
	}
	return quoted
}
