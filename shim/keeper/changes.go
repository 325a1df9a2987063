package keeper

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/imgtool/imgtool/internal/features"
	"github.com/imgtool/imgtool/internal/named"
	"github.com/imgtool/imgtool/shim/audit"
	"github.com/imgtool/imgtool/shim/keeper/internal/service"
	"github.com/imgtool/imgtool/shim/keeper/internal/wire"
)

// entrypointTimeout bounds the wait for the entrypoint to take a change up. The keeper enforces the
// change either way.
const entrypointTimeout = 3 * time.Second

// changes are a keeper's named.Changes.
type changes struct{ *Keeper }

func (k changes) Answer(answers named.Answers) error {
	k.changing.Lock()
	defer k.changing.Unlock()
	old := k.access.Load()
	a, err := k.newAccess(old, old.file, answers)
	if err != nil {
		return err
	}
	k.use(a)
	for text, allowed := range answers {
		target, _ := parseTarget(text) // newAccess has parsed it
		if allowed && !old.answers[text] && !a.rules.Lists(target) && !a.readable[target] {
			err = errors.Join(err, fmt.Errorf("%s %w", text, named.ErrForge))
		}
	}
	return err
}

func (k changes) Edit(edit named.Edit) (accepted bool, err error) {
	k.changing.Lock()
	defer k.changing.Unlock()
	k.whileRunning(func() {
		record := audit.Record{Kind: audit.Policy, Outcome: audit.Accepted, Target: edit.File, Policy: edit.Digest}
		old := k.access.Load()
		a, failure := k.edited(old, edit)
		if failure != nil {
			record.Outcome, record.Detail = audit.Failed, failure.Error()+"; the last good policy stays in effect"
			err = k.journal.Record(record)
			return
		}
		// While the daemon is down this record would only be spooled.
		if a.loosens(old) {
			if err = k.journal.CheckQuietly(); err != nil {
				return
			}
		}
		known := k.openForges(old)
		warnings := slices.DeleteFunc(k.openForges(a), func(text string) bool { return slices.Contains(known, text) })
		record.Detail = strings.Join(append(warnings, edit.Notes...), "; ")
		if err = k.journal.Record(record); err == nil || !a.loosens(old) {
			k.use(a)
			accepted = true
		}
	})
	return accepted, err
}

// edited returns the access that an edit leads to.
func (k changes) edited(old *access, edit named.Edit) (*access, error) {
	if edit.Err != nil {
		return nil, edit.Err
	}
	file := *old.file
	file.Egress.Allow, file.Services = edit.Allow, edit.Services
	a, err := k.newAccess(old, &file, old.answers)
	if err == nil && a.certificates.pem != old.certificates.pem && k.cannotWatch.Load() {
		return nil, errors.New("the image's gate can't trust a new host's certificate while it runs; " + features.Remedy)
	}
	return a, err
}

// loosens reports whether the policy has an entry that the old one lacks.
func (a *access) loosens(old *access) bool {
	return slices.ContainsFunc(a.allowed, func(entry string) bool { return !slices.Contains(old.allowed, entry) }) ||
		slices.ContainsFunc(a.services, func(s *service.Service) bool { return !slices.Contains(old.services, s) })
}

// use puts an access into effect, and waits for the entrypoint to follow.
func (k *Keeper) use(a *access) {
	if old := k.access.Load(); old != nil && a.certificates.pem != old.certificates.pem {
		if err := k.writeAuthority(a); err != nil {
			k.journal.Warn(err.Error())
		}
	}
	k.network.Rules.Store(a.rules)
	k.access.Store(a)
	k.awaitEntrypoint(a)
}

func (k *Keeper) awaitEntrypoint(a *access) {
	if k.watched.Load() {
		ctx, cancel := context.WithTimeout(k.lifetime, entrypointTimeout)
		defer cancel()
		k.followed.Await(ctx, func(generation int) bool { return generation >= a.generation })
	}
}

// serveWatch tells the entrypoint what it may reach, now and after each change.
func (k *Keeper) serveWatch(c *client) {
	for sent := 0; ; k.followed.Store(sent) {
		a := k.access.Await(k.lifetime, func(a *access) bool { return a.generation > sent })
		sent = a.generation
		reply := wire.Reply{
			Version: wire.Version, Reachable: a.reachable(), Authority: a.certificates.pem, Placeholders: a.placeholders,
		}
		if k.lifetime.Err() != nil || wire.Write(c, reply) != nil || wire.Read(c, wire.MaxGreeting, &struct{}{}) != nil {
			return
		}
	}
}
