package agentrun

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/imgtool/imgtool/images/agentrun/internal/clone"
	"github.com/imgtool/imgtool/images/engine"
	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/policy"
)

// surveyTimeout bounds the search for unsaved work, which runs the agent's own git settings.
const surveyTimeout = 2 * time.Minute

func gateLaunch(command []string) engine.Launch {
	return engine.Launch{Entrypoint: []string{gate.Entrypoint}, Command: command, DropCaps: true}
}

// ownLaunch returns the launch of one of imgtool's own commands, which sees none of the shares.
func (s *session) ownLaunch(command ...string) engine.Launch {
	launch := gateLaunch(command)
	launch.User, launch.Limits = s.launch.User, s.launch.Limits
	launch.Mounts = slices.DeleteFunc(slices.Clone(s.launch.Mounts), func(m engine.Mount) bool {
		return (m.Target != gate.PolicyFile || s.ownPolicy != "") && m.Target != "/etc/passwd"
	})
	if s.ownPolicy != "" {
		launch.Mounts = append(launch.Mounts, engine.Mount{Source: s.ownPolicy, Target: gate.PolicyFile, ReadOnly: true})
	}
	return launch
}

// writeOwnPolicy lifts files.writable for imgtool's own commands, which fill folders that it need not list.
func (s *session) writeOwnPolicy(rules policy.Policy) error {
	if rules.Files.Writable == nil {
		return nil
	}
	rules.Files, s.ownPolicy = policy.Files{}, filepath.Join(s.texts.folder, "own-policy.json")
	return writeReadable(s.ownPolicy, rules.Encode())
}

// survey runs a clone.SurveyCommand, and returns clone.Unsaved.
func survey(ctx context.Context, prepared engine.Prepared, launch engine.Launch) (work string, gone []string, err error) {
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	output, err := outputOf(launch, func(l engine.Launch) (int, error) { return prepared.Run(ctx, l) })
	work, gone = clone.Unsaved(output)
	return work, gone, err
}

func outputOf(launch engine.Launch, run func(engine.Launch) (int, error)) (string, error) {
	var stdout, stderr cappedBuffer
	launch.Stdout, launch.Stderr = &stdout, &stderr
	code, err := run(launch)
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
