package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/imgtool/imgtool/run/internal/api"
)

var errNoKeeper = errors.New("the keeper's pod is gone; it was evicted or deleted")

// List returns the namespace's named runs, whoever has started them.
func (c Cluster) List(ctx context.Context) (runs []api.Status, err error) {
	found, err := c.list(ctx, runLabel)
	for _, n := range found {
		runs = append(runs, n.status)
	}
	return runs, err
}

// Bookmarked returns the runs that this machine has bookmarks of. It contacts only their clusters.
func Bookmarked(ctx context.Context) (runs []api.Status, err error) {
	marks, err := bookmarks()
	ctx, cancel := context.WithTimeoutCause(ctx, 10*time.Second, errors.New("it does not answer"))
	defer cancel()
	var asked []Cluster
	for _, b := range marks {
		if slices.Contains(asked, b.Cluster) {
			continue
		}
		asked = append(asked, b.Cluster)
		found, failure := b.list(ctx, runLabel)
		if failure != nil {
			err = errors.Join(err, fmt.Errorf("the runs in the context %q are left out: %w", b.Context, failure))
		}
		for _, n := range found {
			if slices.ContainsFunc(marks, func(b bookmark) bool { return b.UID == n.uid }) {
				runs = append(runs, n.status)
			}
		}
	}
	return runs, err
}

func (c Cluster) list(ctx context.Context, selector string) (found []*namedRun, err error) {
	var list struct {
		Items []struct {
			pod
			Kind string
			Spec struct {
				Template struct {
					Spec struct{ Containers []struct{ Image string } }
				}
			}
		}
	}
	if err := c.get(ctx, &list, "jobs.batch,pods", "-l", selector); err != nil {
		return nil, err
	}
	podsOf := map[string]pods{}
	for _, item := range list.Items {
		if name := item.Metadata.Labels[runLabel]; item.Kind == "Pod" {
			all := podsOf[name]
			all.update(item.pod)
			podsOf[name] = all
		}
	}
	for _, job := range list.Items {
		name, image := job.Metadata.Labels[runLabel], job.Metadata.Annotations[imageAnnotation]
		if job.Kind != "Job" || image == "" {
			continue
		}
		_, digest, _ := strings.Cut(job.Spec.Template.Spec.Containers[0].Image, "@")
		n := &namedRun{run: run{Cluster: c, name: name, uid: job.Metadata.UID}}
		n.status = api.Status{Name: name, Image: image, Digest: digest, Engine: EngineName, Created: job.Metadata.CreationTimestamp}
		// A Job is also complete if its pod was evicted and then exited 0, so only the pod gives an exit code.
		_, hasFailed := conditionOf(job.Status.Conditions, "Failed", "True")
		_, isComplete := conditionOf(job.Status.Conditions, "Complete", "True")
		if (hasFailed || isComplete) && podsOf[name].agent.role() == "" {
			n.failure = errors.New("the agent's pod is gone; it was evicted or deleted")
		}
		n.pods.Store(podsOf[name])
		n.describe(podsOf[name])
		found = append(found, n)
	}
	return found, nil
}

// describe brings the status up to date.
func (n *namedRun) describe(all pods) {
	s, state := &n.status, all.agent.container()
	if all.agent.hasEnded() {
		if n.failure = all.agent.failure(); n.failure == nil {
			s.ExitCode = new(all.agent.exitCode())
		}
	}
	if end := state.Terminated; end != nil {
		s.Started, s.Ended = end.StartedAt, end.FinishedAt
	}
	problem := cmp.Or(n.failure, all.failure())
	switch {
	case s.ExitCode != nil || n.failure != nil:
		s.State = api.Exited
	case state.Running != nil:
		s.State, s.Started = api.Running, state.Running.StartedAt
		if all.keeper.role() == "" {
			problem = errNoKeeper
		}
	default:
		s.State = api.Starting
	}
	if problem != nil {
		s.Problem = problem.Error()
	}
}
