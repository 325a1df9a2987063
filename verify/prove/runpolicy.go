package prove

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/imgtool/imgtool/layers/tree"
	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/oneline"
	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/shim/policyfile"
	"github.com/imgtool/imgtool/shim/receipt"
)

// runName stands for {run} in a lane.
const runName = "RUN"

// useRunPolicy makes every launch start under the policy that imgtool run would give the image.
func (pr *prover) useRunPolicy(ctx context.Context, image v1.Image, options Options) error {
	files, err := cmp.Or(options.Reader, new(tree.Reader)).Read(ctx, image, "")
	if err != nil {
		return fmt.Errorf("reading the image's files: %w", err)
	}
	baked, err := bakedPolicy(ctx, files)
	if err != nil {
		return fmt.Errorf("reading the image's policy: %w", err)
	}
	file, warnings, err := options.Run.Policy(ctx, image, baked, runName)
	if err != nil {
		return err
	}
	for _, warning := range warnings {
		if options.Stderr != nil {
			fmt.Fprintln(options.Stderr, "imgtool: warning:", oneline.Text(warning))
		}
	}
	pr.runPolicy, pr.policyText = describeRun(file, options.Run.Digest()), string(file.Encode())
	if file.NamesUser {
		pr.launch.User = file.Launch.User
	}
	if err := mountPolicy(&pr.launch, file.Policy, pr.scratch); err != nil {
		return err
	}
	// A run brings its own workspace. The image's holds the toolgap file, and may be another user's.
	for _, workspace := range slices.Compact([]string{firstWorkspace(file.Policy), firstWorkspace(baked)}) {
		// A mount must not hide any of the files that are being proved.
		if workspace != "" && len(files.Names(files.Resolve(workspace).End)) == 0 {
			if err := mountWorkspace(&pr.launch, workspace, pr.scratch); err != nil {
				return err
			}
		}
	}
	return nil
}

func bakedPolicy(ctx context.Context, files *tree.Tree) (policy.Policy, error) {
	if files.Resolve(gate.PolicyFile).File == nil {
		return policy.Default(), nil
	}
	text, err := files.Text(ctx, gate.PolicyFile)
	if err != nil {
		return policy.Policy{}, err
	}
	return policy.Parse([]byte(text))
}

// describeRun returns what the keeper would serve, and nothing about the credentials.
func describeRun(file *policyfile.File, digest string) *receipt.RunPolicy {
	run := &receipt.RunPolicy{FileDigest: digest, Agent: file.Agent}
	for _, r := range file.Repositories {
		run.Repositories = append(run.Repositories, receipt.Repository{URL: r.URL, Forge: r.Forge, API: r.API})
	}
	for _, s := range file.Services {
		run.Services = append(run.Services, receipt.Service{URL: s.URL, Methods: s.Methods})
	}
	for _, call := range file.DBus.Allow {
		run.DBus = append(run.DBus, call.String())
	}
	return run
}
