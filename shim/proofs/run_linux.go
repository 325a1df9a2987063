package proofs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/imgtool/imgtool/internal/machineid"
	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/measure"
	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/shim/receipt"
)

// Options are what a container can't find out about itself.
type Options struct {
	Box, ImageDigest, Engine string
	// Upstream is the address of imgtool prove's scratch upstream. With it, Run makes only the
	// container's half of the direct and secret proofs.
	Upstream string
}

// Run makes the proofs in this container and leaves nothing behind. A proof that fails or can't run
// is in the receipt; the error is for a container with no gate or policy to prove.
func Run(ctx context.Context, options Options) (*receipt.Receipt, error) {
	r, p, err := describe(options)
	if err != nil {
		return nil, err
	}
	fx := newFixture(ctx, p)
	r.Git = fx.gitVersion(ctx)
	if options.Upstream != "" {
		r.Proofs = runProvers(ctx, receipt.Required(r.Version, receipt.ByImgtool, p),
			map[receipt.Kind]prover{receipt.Direct: fx.pushDirectly(options.Upstream), receipt.Secret: trySecret(options.Upstream)})
	} else {
		provers := fx.gitProvers()
		provers[receipt.Entrypoint], provers[receipt.Privileges], provers[receipt.Egress] = entrypoint, privileges, egress
		provers[receipt.Files] = fx.files
		if r.Launch == receipt.ByOwnerExec {
			provers[receipt.Files] = filesByExec
		}
		r.Proofs = runProvers(ctx, receipt.Required(r.Version, r.Launch, p), provers)
	}
	if err := errors.Join(context.Cause(ctx), fx.close()); err != nil {
		return nil, err
	}
	return r, nil
}

func describe(options Options) (*receipt.Receipt, policy.Policy, error) {
	r := &receipt.Receipt{
		Version: receipt.Version, Box: options.Box, Time: time.Now().UTC().Truncate(time.Second), Launch: receipt.ByOwner,
		ImageDigest: options.ImageDigest, Engine: cmp.Or(options.Engine, guessEngine()),
		Machine: receipt.Machine{Boot: machineid.Boot()},
	}
	if wasExeced() {
		r.Launch = receipt.ByOwnerExec
	}
	p, err := policy.Load()
	if err != nil {
		return nil, p, fmt.Errorf("reading the policy: %w", err)
	}
	file, err := os.ReadFile(gate.PolicyFile)
	if errors.Is(err, fs.ErrNotExist) {
		file = p.Encode()
	} else if err != nil {
		return nil, p, fmt.Errorf("reading the policy: %w", err)
	}
	r.Policy, r.PolicyDigest = string(file), measure.Policy(file)
	if r.GateDigest, err = measure.Gate(os.DirFS("/")); err != nil {
		return nil, p, fmt.Errorf("%w; run the proofs in a container that has the whole gate", err)
	}
	r.Kernel, err = kernelVersion()
	return r, p, err
}
