package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/imgtool/imgtool/internal/live"
)

// startTimeout allows for a large image's pull.
const startTimeout = 10 * time.Minute

// watch follows a run's pods until ctx ends. It returns an error only if the cluster refuses the first
// request. Later ones are repeated, since the API server ends every watch after a while.
func (c Cluster) watch(ctx context.Context, name string, state *live.Value[pods]) error {
	var all pods
	for isFirst := true; ctx.Err() == nil; isFirst = false {
		cmd := c.background(ctx, "get", "pods", "-l", runLabel+"="+name, "--watch", "--output-watch-events", "-o", "json")
		var stderr strings.Builder
		cmd.Stderr = &stderr
		out, err := cmd.StdoutPipe()
		if err = cmp.Or(err, cmd.Start()); err != nil {
			return explain(err, "")
		}
		for events := json.NewDecoder(out); ; {
			var event struct {
				Type   string
				Object pod
			}
			if events.Decode(&event) != nil || event.Type == "ERROR" {
				break
			}
			if event.Type == "DELETED" {
				event.Object.Metadata.DeletionTimestamp = time.Now()
			}
			all.update(event.Object)
			state.Store(all)
		}
		_ = out.Close()
		time.AfterFunc(time.Second, func() { _ = cmd.Process.Kill() })
		if err := cmd.Wait(); err != nil && ctx.Err() == nil && isFirst && all.keeper.role() == "" {
			return explain(err, stderr.String())
		}
		select {
		case <-ctx.Done():
		case <-time.After(time.Second):
		}
	}
	return nil
}

// awaitEnd returns nil once the agent's pod has ended, and otherwise says why the run can't go on.
func (r *run) awaitEnd(ctx context.Context) error {
	for start := time.Now(); ctx.Err() == nil; {
		wait, cancel := context.WithTimeout(ctx, 2*time.Second)
		all := r.pods.Await(wait, func(all pods) bool { return all.agent.hasEnded() || all.failure() != nil })
		cancel()
		if all.agent.hasEnded() {
			return all.agent.failure()
		}
		if err := all.failure(); err != nil {
			return err
		}
		if err := r.obstacle(ctx, all, time.Since(start)); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

// obstacle says why a pod has not started, once there is no point in waiting longer.
func (r *run) obstacle(ctx context.Context, all pods, waited time.Duration) error {
	if all.agent.role() == "" {
		switch event, err := r.event(ctx, r.uid, "FailedCreate"); {
		case event != "":
			return fmt.Errorf("the cluster refuses the agent's pod: %s", strings.TrimPrefix(event, "Error creating: "))
		case err != nil && waited > r.pendingTimeout:
			return fmt.Errorf("the cluster has not made the agent's pod, and the cause can't be read: %w", err)
		}
	}
	for _, p := range []pod{all.agent, all.keeper} {
		if p.isRunning() || waited < r.pendingTimeout {
			continue
		}
		if why, isUnscheduled := conditionOf(p.Status.Conditions, "PodScheduled", "False"); isUnscheduled {
			return fmt.Errorf("no node has taken the %s's pod in %s (--pending-timeout): %s", p.role(), r.pendingTimeout, why)
		}
		if event, _ := r.event(ctx, p.Metadata.UID, "FailedCreatePodSandBox"); event != "" {
			return fmt.Errorf("the node can't set the %s's pod up: %s", p.role(), event)
		}
		if waited > r.pendingTimeout+startTimeout {
			return fmt.Errorf("the run's pods have not started in %s", waited.Round(time.Minute))
		}
	}
	return nil
}

// event returns the message of an object's latest event with that reason, if there is one.
func (c Cluster) event(ctx context.Context, uid, reason string) (string, error) {
	var events struct{ Items []cause }
	err := c.get(ctx, &events, "events", "--field-selector", "involvedObject.uid="+cmp.Or(uid, "none")+",reason="+reason)
	if len(events.Items) == 0 {
		return "", err
	}
	return events.Items[len(events.Items)-1].Message, nil
}
