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

// prover runs the proofs in an image that is ready to launch with its gate, baked or mounted.
type prover struct {
	prepared engine.Prepared
	launch   engine.Launch
	// scratch is a private folder of the host's for what the launches mount.
	scratch string
	// runPolicy and policyText are the two parts of the run's policy, if there is one.
	runPolicy  *receipt.RunPolicy
	policyText string
}

// runner starts a container and returns its exit code.
type runner func(context.Context, engine.Launch) (int, error)

func newProver(ctx context.Context, image v1.Image, options Options) (pr *prover, err error) {
	file, err := image.ConfigFile()
	if err != nil {
		return nil, fmt.Errorf("reading the image's config: %w", err)
	}
	pr = &prover{launch: engine.Launch{Entrypoint: file.Config.Entrypoint}}
	if pr.scratch, err = os.MkdirTemp("", "imgtool-prove-"); err != nil {
		return nil, err
	}
	switch {
	case options.Gate != nil && options.Run != nil:
		err = errors.New("imgtool run mounts no gate, so a mounted one has no run's policy")
	case options.Gate != nil:
		pr.launch, err = mountGate(image, options.Gate, options.Policy, pr.scratch)
	case options.Run != nil:
		err = pr.useRunPolicy(ctx, image, options)
	}
	if err == nil {
		pr.prepared, err = options.Engine.Prepare(ctx, image)
	}
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(pr.scratch))
	}
	return pr, nil
}

func (pr *prover) close() {
	_ = pr.prepared.Close()
	_ = os.RemoveAll(pr.scratch)
}

// runWithoutKeeper starts the container directly. It leaves the engine's default capabilities in
// place, so that the entrypoint has to drop them.
func (pr *prover) runWithoutKeeper(ctx context.Context, l engine.Launch) (int, error) {
	return pr.prepared.Run(ctx, l)
}

// dropAppEntrypoint drops the entrypoint that follows the gate's if it ignores its command, as an
// application's does, and tells whether it did. One that runs the command stays, since it may
// change PATH on the way.
func (pr *prover) dropAppEntrypoint(ctx context.Context) bool {
	if len(pr.launch.Entrypoint) < 2 || pr.launch.Entrypoint[0] != gate.Entrypoint {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, proofTimeout)
	defer cancel()
	var stdout limitedBuffer
	l := pr.launch
	// A node's pull of the image does not count.
	l.Started = func() { time.AfterFunc(startTimeout, cancel) }
	l.Command, l.Stdout = []string{gate.Proofs, "--version"}, &stdout
	// However the launch ends, only the banner shows that the command ran.
	_, _ = pr.prepared.Run(ctx, l)
	if strings.Contains(stdout.text.String(), proofs.Banner) {
		return false
	}
	pr.launch.Entrypoint = pr.launch.Entrypoint[:1]
	return true
}

// receipt runs deny-gate-proofs with the arguments and reads what it printed.
func (pr *prover) receipt(ctx context.Context, run runner, args ...string) (*receipt.Receipt, error) {
	if len(pr.launch.Entrypoint) == 0 || pr.launch.Entrypoint[0] != gate.Entrypoint {
		return nil, fmt.Errorf("the image's entrypoint is not %s; add the gate with imgtool harden, or pass --mount-gate", gate.Entrypoint)
	}
	ctx, cancel := context.WithTimeout(ctx, proofTimeout)
	defer cancel()
	var stdout, stderr limitedBuffer
	l := pr.launch
	l.Command, l.Stdout, l.Stderr = append([]string{gate.Proofs}, args...), &stdout, &stderr
	code, err := run(ctx, l)
	if err != nil {
		return nil, err
	}
	if refusal, refused := launch.ParseRefusal(stderr.text.String()); refused {
		// An engine may add what it knows of the cause.
		if _, hint, found := strings.Cut(stderr.text.String(), "\nimgtool: "); found {
			return nil, fmt.Errorf("%s; %.500s", refusal, strings.TrimSpace(hint))
		}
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
	if pr.runPolicy != nil && r.Policy != pr.policyText {
		return nil, errors.New("the proofs ran under another policy than the run's")
	}
	return r, nil
}

// limitedBuffer keeps the start of a stream, since an image may print without end.
type limitedBuffer struct{ text bytes.Buffer }

func (c *limitedBuffer) Write(p []byte) (int, error) {
	if c.text.Len() <= receipt.MaxSize {
		c.text.Write(p)
	}
	return len(p), nil
}
