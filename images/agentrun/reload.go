package agentrun

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/imgtool/imgtool/internal/features"
	"github.com/imgtool/imgtool/internal/named"
	"github.com/imgtool/imgtool/internal/needs"
	"github.com/imgtool/imgtool/shim/policyfile"
)

const (
	pollInterval = 250 * time.Millisecond
	// settledPolls is how many more polls must find a file as it was, so that one that is still being
	// written is not taken.
	settledPolls = 2
)

// reloader takes the edits of a named run's policy to its keeper.
type reloader struct {
	changes named.Changes
	// latest is the plan with the last policy that was accepted, or nil.
	latest atomic.Pointer[Plan]
}

// watchPolicy polls the policy file until the session is undone. It returns at once.
func (s *session) watchPolicy() {
	ctx, cancel := context.WithCancel(context.Background())
	s.undo.add(cancel)
	// A pipe has no second text.
	if info, err := os.Stat(s.options.Policy); err == nil && info.Mode().IsRegular() {
		go s.poll(ctx)
	}
}

func (s *session) poll(ctx context.Context) {
	// recorded is the digest in the last record, or empty if that told of a bad edit.
	recorded := s.policy.doc.Digest
	var seen, handled string
	for polls, tick := 0, time.Tick(pollInterval); ; polls++ {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		if now := stamp(s.options.Policy); now != seen {
			seen, polls = now, 0
		}
		if polls < settledPolls || seen == handled {
			continue
		}
		edit, plan := s.readEdit()
		if stamp(s.options.Policy) != seen {
			continue
		}
		if edit.Err == nil && edit.Digest == recorded {
			handled = seen
			continue
		}
		switch accepted, err := s.reloader.changes.Edit(edit); {
		case err != nil:
			polls = 0 // the log is down, so the edit is offered again
		case accepted:
			handled, recorded = seen, edit.Digest
			s.reloader.latest.Store(plan)
		default:
			handled, recorded = seen, ""
		}
	}
}

// stamp returns a text that changes whenever the file does. The file's time alone is too coarse on
// some file systems.
func stamp(name string) string {
	info, err := os.Stat(name)
	if err != nil {
		return err.Error()
	}
	return fmt.Sprint(info.ModTime(), info.Mode(), info.Size(), smallFile(name))
}

// readEdit reads the policy file, and checks it as a start does.
func (s *session) readEdit() (named.Edit, *Plan) {
	edit := named.Edit{File: s.options.Policy}
	if info, err := os.Stat(edit.File); err == nil && !info.Mode().IsRegular() {
		edit.Err = errors.New("the policy is not a regular file")
		return edit, nil
	}
	next := &session{Plan: new(*s.Plan), baked: s.baked}
	if next.policy, edit.Err = loadPolicy(edit.File); edit.Err != nil {
		return edit, nil
	}
	edit.Digest = next.policy.doc.Digest
	agent := next.policy.Agent
	if edit.Err = s.checkEdit(next); edit.Err != nil {
		return edit, nil
	}
	edit.Allow, edit.Services = next.file.Egress.Allow, next.file.Services
	if s.options.Agent == "" {
		next.file.Agent = agent
	}
	if keys := waitingKeys(s.file, next.file); len(keys) > 0 {
		edit.Notes = append(edit.Notes, "changes to "+strings.Join(keys, ", ")+" wait for the next start")
	}
	lost := slices.DeleteFunc(slices.Clone(s.file.Egress.Allow), func(entry string) bool { return slices.Contains(edit.Allow, entry) })
	if len(lost) > 0 && !s.policy.setsEgress() {
		edit.Notes = append(edit.Notes, "egress.allow replaces the image's list, which had "+strings.Join(lost, ", "))
	}
	return edit, next.Plan
}

// checkEdit fills in next.file.
func (s *session) checkEdit(next *session) (err error) {
	var keys map[string]any
	if next.policy.doc.Decode(&keys) == nil && len(keys) == 0 {
		return errors.New("the policy is empty; to allow nothing, write egress: {allow: []}")
	}
	if err := next.policy.keepAgent(s.file.Agent); err != nil {
		return err
	}
	if next.file, _, err = next.policy.over(s.baked); err != nil {
		return err
	}
	// A file that was cut short would otherwise bring the image's hosts back.
	if len(next.file.Egress.Allow) > 0 && !next.policy.setsEgress() && s.latestPlan().policy.setsEgress() {
		return errors.New("egress.allow is gone, which would allow the image's own hosts; list those that you want, or none")
	}
	if next.file.Git.Lanes, err = nameLanes(next.file.Git.Lanes, s.name); err != nil {
		return err
	}
	next.file.Repositories = slices.Concat(next.file.Repositories, s.checkouts)
	if err := s.offered.Require(needs.Of(next.file)); err != nil {
		return fmt.Errorf("%w; %s", err, features.Remedy)
	}
	if err := s.shares.keepOut(next.privateFiles()); err != nil {
		return err
	}
	return next.refuseCredentialCopies(func() []exposed {
		if s.clone == nil {
			return next.exposedTexts()
		}
		return append(next.exposedTexts(), next.clonedTexts(s.clone.Work)...)
	})
}

// latestPlan returns the plan whose policy names the credentials that the keeper may hold now.
func (s *session) latestPlan() *Plan { return cmp.Or(s.reloader.latest.Load(), s.Plan) }

// setsEgress reports whether the file has egress.allow, even an empty one.
func (p *runPolicy) setsEgress() bool {
	var keys map[string]any
	if egress := p.doc.Sub("egress"); egress != nil {
		_ = egress.Decode(&keys) // it has been decoded as a policy
	}
	_, found := keys["allow"]
	return found
}

// keepAgent gives the policy the services of the agent that is running, whichever the file names.
func (p *runPolicy) keepAgent(name string) error {
	if name != "" || p.Agent == "" {
		return p.UseAgent(name)
	}
	var written policyfile.File
	err := p.doc.Decode(&written)
	p.Agent, p.Services = "", p.Services[:len(written.Services)]
	for i, service := range written.Services {
		p.Services[i].Header, p.Services[i].Placeholder = service.Header, service.Placeholder
	}
	return err
}

// waitingKeys returns the keys that differ and that only a start reads.
func waitingKeys(running, edited *policyfile.File) (keys []string) {
	rest := func(file *policyfile.File) (sections map[string]any) {
		_ = json.Unmarshal(file.Encode(), &sections) // Encode writes JSON
		sections["repositories"], sections["agent"] = append([]policyfile.Repository{}, file.Repositories...), file.Agent
		sections["dbus"] = append([]policyfile.DBusCall{}, file.DBus.Allow...)
		delete(sections, "egress")
		return sections
	}
	before, after := rest(running), rest(edited)
	all := maps.Clone(before)
	maps.Copy(all, after)
	for _, key := range slices.Sorted(maps.Keys(all)) {
		if !reflect.DeepEqual(before[key], after[key]) {
			keys = append(keys, key)
		}
	}
	return keys
}
