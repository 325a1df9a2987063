package prove

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/imgtool/imgtool/images/engine"
	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/launch"
	"github.com/imgtool/imgtool/shim/proofs"
	"github.com/imgtool/imgtool/shim/receipt"
)

// How long an image's own entrypoint may take to start a command, and the proofs to end.
const (
	startTimeout = 30 * time.Second
	proofTimeout = 15 * time.Minute
)

// seat is an image that is ready to launch with its gate, baked or mounted.
type seat struct {
	prepared engine.Prepared
	launch   engine.Launch
	// scratch is a private folder of the host's for what the launches mount.
	scratch string
}

// runner starts a container and returns its exit code.
type runner func(context.Context, engine.Launch) (int, error)

func openSeat(ctx context.Context, image v1.Image, options Options) (s *seat, err error) {
	file, err := image.ConfigFile()
	if err != nil {
		return nil, fmt.Errorf("reading the image's config: %w", err)
	}
	s = &seat{launch: engine.Launch{Entrypoint: file.Config.Entrypoint}}
	if s.scratch, err = os.MkdirTemp("", "imgtool-prove-"); err != nil {
		return nil, err
	}
	if options.Gate != nil {
		s.launch, err = mountGate(image, options.Gate, options.Policy, s.scratch)
	}
	if err == nil {
		s.prepared, err = options.Engine.Prepare(ctx, image)
	}
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(s.scratch))
	}
	return s, nil
}

func (s *seat) close() {
	_ = s.prepared.Close()
	_ = os.RemoveAll(s.scratch)
}

// runPlainly leaves the engine's default capabilities in place, so that it is the entrypoint that
// has to drop them.
func (s *seat) runPlainly(ctx context.Context, l engine.Launch) (int, error) {
	return s.prepared.Run(ctx, l)
}

// skipDeafWrapper drops the entrypoint that follows the gate's if it runs no command, as an
// application's doesn't. One that does stays, since it may change PATH on the way.
func (s *seat) skipDeafWrapper(ctx context.Context) bool {
	if len(s.launch.Entrypoint) < 2 || s.launch.Entrypoint[0] != gate.Entrypoint {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	var stdout capped
	l := s.launch
	l.Command, l.Stdout = []string{gate.Proofs, "--version"}, &stdout
	// However the launch ends, only the banner shows that the command ran.
	if _, _ = s.prepared.Run(ctx, l); strings.Contains(stdout.text.String(), proofs.Banner) {
		return false
	}
	s.launch.Entrypoint = s.launch.Entrypoint[:1]
	return true
}

// receipt runs deny-gate-proofs with the arguments and reads what it printed.
func (s *seat) receipt(ctx context.Context, run runner, args ...string) (*receipt.Receipt, error) {
	if len(s.launch.Entrypoint) == 0 || s.launch.Entrypoint[0] != gate.Entrypoint {
		return nil, fmt.Errorf("the image's entrypoint is not %s; add the gate with imgtool harden, or pass --mount-gate", gate.Entrypoint)
	}
	ctx, cancel := context.WithTimeout(ctx, proofTimeout)
	defer cancel()
	var stdout, stderr capped
	l := s.launch
	l.Command, l.Stdout, l.Stderr = append([]string{gate.Proofs}, args...), &stdout, &stderr
	code, err := run(ctx, l)
	if err != nil {
		return nil, err
	}
	if refusal, refused := launch.ParseRefusal(stderr.text.String()); refused {
		return nil, errors.New(refusal.String())
	}
	if code != 0 && code != 1 {
		lines := strings.Split(strings.TrimSpace(stderr.text.String()), "\n")
		return nil, fmt.Errorf("the container exited %d: %.500s", code, lines[len(lines)-1])
	}
	r, err := receipt.Read(&stdout.text)
	if err != nil {
		return nil, fmt.Errorf("the container exited %d; reading its output: %w", code, err)
	}
	return r, nil
}

// capped keeps the start of a stream, since an image may print without end.
type capped struct{ text bytes.Buffer }

func (c *capped) Write(p []byte) (int, error) {
	if c.text.Len() <= receipt.MaxSize {
		c.text.Write(p)
	}
	return len(p), nil
}
