package kube

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// The exit codes of a command that ran out of time, and of one that was killed.
const exitTimeout, exitKilled = 124, 128 + 9

type metadata struct {
	Name, UID                            string
	Labels, Annotations                  map[string]string
	CreationTimestamp, DeletionTimestamp time.Time
}

// cause is how Kubernetes explains a state.
type cause struct{ Reason, Message string }

func (c cause) String() string { return strings.TrimSpace(cmp.Or(c.Message, c.Reason)) }

type condition struct {
	Type, Status string
	cause
}

// pod has one container of imgtool's. The zero pod has not been seen.
type pod struct {
	Metadata metadata
	Status   struct {
		cause
		Phase             string
		Conditions        []condition
		ContainerStatuses []struct {
			Name  string
			State containerState
		}
	}
}

type containerState struct {
	Waiting    cause
	Running    *struct{ StartedAt time.Time }
	Terminated *struct {
		cause
		ExitCode              int
		StartedAt, FinishedAt time.Time
	}
}

// pods are a run's.
type pods struct{ agent, keeper pod }

func (p pod) role() string { return p.Metadata.Labels[roleLabel] }

func (p pod) container() containerState {
	for _, c := range p.Status.ContainerStatuses {
		if c.Name == p.role() {
			return c.State
		}
	}
	return containerState{}
}

func (p pod) isRunning() bool { return p.container().Running != nil }

func (p pod) hasEnded() bool { return p.container().Terminated != nil || p.Status.Phase == "Failed" }

// update keeps the state in which a pod was first seen to have ended, since its removal would hide the cause.
func (all *pods) update(p pod) {
	old := &all.agent
	if p.role() == keeperRole {
		old = &all.keeper
	}
	if !old.hasEnded() {
		*old = p
	}
}

func conditionOf(conditions []condition, kind, status string) (cause, bool) {
	i := slices.IndexFunc(conditions, func(c condition) bool { return c.Type == kind && c.Status == status })
	if i < 0 {
		return cause{}, false
	}
	return conditions[i].cause, true
}

// failure says what the cluster has done to a pod, or can't do for it.
func (p pod) failure() error {
	state := p.container()
	disruption, isDisrupted := conditionOf(p.Status.Conditions, "DisruptionTarget", "True")
	switch waiting := state.Waiting; {
	case p.Status.Reason == "DeadlineExceeded":
		return nil
	case isDisrupted && (p.hasEnded() || !p.Metadata.DeletionTimestamp.IsZero()), p.Status.Reason == "Evicted":
		return fmt.Errorf("the %s's pod was evicted: %s", p.role(), cmp.Or(p.Status.cause, disruption))
	case !p.Metadata.DeletionTimestamp.IsZero():
		return fmt.Errorf("the %s's pod was deleted", p.role())
	case p.Status.Phase == "Failed" && state.Terminated == nil:
		return fmt.Errorf("the node has refused the %s's pod: %s", p.role(), p.Status.cause)
	case strings.Contains(waiting.Message, "pull QPS exceeded"):
		return nil // the node tries again
	case strings.Contains(waiting.Reason, "Image"):
		return fmt.Errorf("the node can't pull the image: %s", waiting)
	case strings.HasSuffix(waiting.Reason, "Error"):
		return fmt.Errorf("the %s's container can't start: %s", p.role(), waiting)
	case state.Terminated != nil && state.Terminated.Reason == "StartError":
		return fmt.Errorf("the %s's container can't start: %s", p.role(), state.Terminated.cause)
	}
	return nil
}

// failure says why the run can't go on.
func (all pods) failure() error {
	if err := cmp.Or(all.keeper.failure(), all.agent.failure()); err != nil {
		return err
	}
	end := all.keeper.container().Terminated
	switch {
	case end == nil:
		return nil
	case end.Reason == "OOMKilled":
		return errors.New("the keeper's pod ran out of memory")
	}
	lines := strings.Split(end.String(), "\n")
	return fmt.Errorf("the keeper has exited %d: %s", end.ExitCode, lines[len(lines)-1])
}

// exitCode is that of an agent's pod that has ended by itself, or at its timeout.
func (p pod) exitCode() int {
	if p.Status.Reason == "DeadlineExceeded" {
		return exitTimeout
	}
	return p.container().Terminated.ExitCode
}
