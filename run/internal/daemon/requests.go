package daemon

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/imgtool/imgtool/internal/named"
	"github.com/imgtool/imgtool/internal/policyedit"
	"github.com/imgtool/imgtool/internal/userdirs"
	"github.com/imgtool/imgtool/run/internal/api"
	"github.com/imgtool/imgtool/run/internal/spool"
	"github.com/imgtool/imgtool/run/internal/state"
	"github.com/imgtool/imgtool/shim/audit"
	"github.com/imgtool/imgtool/shim/egress"
	"github.com/imgtool/imgtool/shim/policyfile"
)

// maxRequests bounds a run's waiting requests, since the agent chooses the hosts.
const maxRequests = 100

// noteRequest keeps the run's requests in step with a record. It reports whether more than a count has
// changed.
func (r *run) noteRequest(record audit.Record, at time.Time) bool {
	target, private, err := named.ParseTarget(named.RequestedTarget(record))
	if _, answered := r.Answers[target]; err != nil || answered {
		return false
	}
	i := slices.IndexFunc(r.Requests, func(q api.Request) bool { return q.Target == target })
	isNew := i < 0
	if isNew {
		if len(r.Requests) == maxRequests {
			// The oldest goes, but those that were asked for in words go last.
			oldest := max(slices.IndexFunc(r.Requests, func(q api.Request) bool { return q.Reason == "" }), 0)
			r.dropRequest(r.Requests[oldest].Target)
		}
		i, r.Requests = len(r.Requests), append(r.Requests, api.Request{Run: r.Name, Target: target, Private: private, First: at})
		r.Waiting = len(r.Requests)
	}
	r.Requests[i].Count++
	r.Requests[i].Last = at
	if record.Kind == audit.Ask {
		r.Requests[i].Reason = record.Detail
	}
	return isNew || record.Kind == audit.Ask
}

// dropAllowedRequests drops those that an edit of the policy has answered.
func (r *run) dropAllowedRequests() {
	policy, err := policyfile.Load(r.Policy)
	if err != nil {
		return
	}
	rules, _ := egress.ParseAll(policy.Egress.Allow) // Load has checked them
	for _, request := range slices.Clone(r.Requests) {
		wanted, _ := egress.Parse(request.Target)
		if slices.ContainsFunc(rules, func(rule egress.Rule) bool {
			return rule.AllowsName(wanted.Name, wanted.Port) || rule.AllowsAddr(wanted.Prefix.Addr(), wanted.Port)
		}) {
			r.dropRequest(request.Target)
		}
	}
}

func (r *run) dropRequest(target string) {
	r.Requests = slices.DeleteFunc(r.Requests, func(q api.Request) bool { return q.Target == target })
	r.Waiting = len(r.Requests)
}

// Answer records the owner's decision on a host, and returns once it is in effect. It lasts as long as
// the run does.
func (d *Daemon) Answer(name string, answer api.Answer) error {
	target, _, err := named.ParseTarget(answer.Target)
	if err != nil {
		return err
	}
	record := audit.Record{Run: name, Kind: audit.Answer, Outcome: audit.Refused, Target: target, User: userdirs.User(), Detail: "for this run"}
	edit, policy, imageHosts := policyedit.Disallow, "", []string(nil)
	if answer.Allow {
		record.Outcome, edit = audit.Allowed, policyedit.Allow
	}
	err = d.with(name, func(r *run) error {
		if policy, imageHosts = r.Policy, r.ImageHosts; answer.Save && policy == "" {
			return fmt.Errorf("the run %q has no policy file to save to; answer without --save", name)
		} else if answer.Save {
			record.Detail += ", and to be saved in " + policy
		}
		if err := spool.OnFailure(d.record(record), record); err != nil {
			return err
		}
		if r.Answers == nil {
			r.Answers = named.Answers{}
		}
		r.Answers[target] = answer.Allow
		r.dropRequest(target)
		return r.save()
	})
	if err != nil {
		return err
	}
	if err := d.passAnswers(name); err != nil {
		return fmt.Errorf("the answer is stored, but the run has not taken it: %w", err)
	}
	if !answer.Save {
		return nil
	}
	if err := edit(policy, target, imageHosts...); err != nil {
		return fmt.Errorf("the answer holds for this run, but is not saved: %w", err)
	}
	return nil
}

// passAnswers gives a running run all its answers.
func (d *Daemon) passAnswers(name string) error {
	d.answering.Lock()
	defer d.answering.Unlock()
	r, err := d.Find(name)
	if err != nil || r.State != api.Running || len(r.Answers) == 0 {
		return err
	}
	ctx, cancel := context.WithTimeout(d.lifetime, 30*time.Second)
	defer cancel()
	folder, _ := state.Run(name) // it has been found
	return api.Tell(ctx, folder, api.Order{Answers: r.Answers})
}
