package agentrun

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/images/engine"
	"github.com/imgtool/imgtool/internal/features"
	"github.com/imgtool/imgtool/internal/named"
	"github.com/imgtool/imgtool/internal/stream"
)

// runName returns a named run's name, or a random one.
func runName(run *named.Run, eng engine.Engine) string {
	if run != nil {
		return run.Name
	}
	if cluster, isRemote := eng.(interface{ RunName() string }); isRemote && cluster.RunName() != "" {
		return cluster.RunName()
	}
	return strings.ToLower(rand.Text()[:8])
}

// nameLanes puts the run's name in the place of {run}.
func nameLanes(lanes []string, name string) ([]string, error) {
	lanes = slices.Clone(lanes)
	for i, lane := range lanes {
		// Otherwise the lane of the run a would take in that of a-b.
		if strings.Contains(strings.ReplaceAll(lane+"/", "/{run}/", "/"), "{run}") {
			return nil, fmt.Errorf("git.lanes: in %q, {run} must be a whole part of the name, as in refs/heads/wip/{run}/*", lane)
		}
		lanes[i] = strings.ReplaceAll(lane, "{run}", name)
	}
	return lanes, nil
}

// namedKeeper returns what a named run adds to its keeper, or nil.
func (s *session) namedKeeper() *named.Keeper {
	run := s.options.Named
	if run == nil {
		return nil
	}
	return &named.Keeper{
		Log: run.Log, Answers: run.Answers, Admitted: func() { run.Started(controls{s}) },
		Made: func(changes named.Changes) { s.reloader.changes = changes },
	}
}

// controls are a session's named.Controls.
type controls struct{ s *session }

func (c controls) Exec(client net.Conn, command stream.Command) error {
	s := c.s
	if !slices.Contains(s.offered, features.Exec) {
		return errors.New("the image's gate can't start a second command; " + features.Remedy)
	}
	var err error
	if command.Env, err = parseEnv(command.Env); err != nil {
		return err
	}
	if err := s.latestPlan().refuseCredentialCopies(func() []exposed { return commandTexts(command.Env, command.Argv) }); err != nil {
		return err
	}
	command.Dir = resolveIn(s.workspace, cmp.Or(command.Dir, s.launch.WorkDir))
	return s.keeper.Exec(client, command)
}

func (c controls) ImageHosts() []string { return c.s.baked.Egress.Allow }

func (c controls) Answer(answers named.Answers) error { return c.s.reloader.changes.Answer(answers) }
