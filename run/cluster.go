package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/imgtool/imgtool/images/agentrun"
	"github.com/imgtool/imgtool/images/engine"
	"github.com/imgtool/imgtool/images/store"
	"github.com/imgtool/imgtool/internal/features"
	"github.com/imgtool/imgtool/internal/release"
	"github.com/imgtool/imgtool/layers"
	"github.com/imgtool/imgtool/run/internal/kube"
	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/verify"
)

// Kubernetes is the engine's name. Its runs start with ClusterOptions, not with Agent.
const Kubernetes = kube.EngineName

// ClusterOptions say where on Kubernetes an image runs. Every field may be empty.
type ClusterOptions struct {
	// Context and Namespace replace the kubeconfig's current ones.
	Context, Namespace string
	// Platform, such as linux/arm64, is the nodes'. The default is this machine's.
	Platform string
	// KeeperImage runs the keeper, in place of the agent's image.
	KeeperImage  string
	RuntimeClass string
	NodeSelector map[string]string
	// PendingTimeout is how long a pod may wait for a node.
	PendingTimeout time.Duration
	// DryRun has Agent print the manifests, and contact no cluster.
	DryRun bool
}

// Agent is run.Agent on a cluster. With a name, the run lasts until it is removed, and the console says how
// to attach to it. The streams are those of the options.
func (c ClusterOptions) Agent(ctx context.Context, name string, o agentrun.Options, console Console) (int, error) {
	if err := cmp.Or(c.refuseLocalOptions(name, o), needText([]any{o.Command, o.Entrypoint, o.Env, o.WorkDir})); err != nil {
		return 0, err
	}
	eng := c.engine()
	eng.Run, eng.Timeout, eng.TTY, eng.Interactive = name, o.Timeout, console.TTY && name != "", console.Interactive
	var err error
	if name != "" {
		if eng.Console, err = console.session(); err != nil {
			return 0, err
		}
		eng.Detached = func() { console.noteDetached(name) }
	}
	plan, err := agentrun.NewPlan(o)
	if err != nil {
		return 0, err
	}
	if c.DryRun {
		eng.DryRun = o.Stdout
	} else if eng.Cluster, err = eng.Fixed(ctx); err != nil {
		return 0, err
	}
	var baked policy.Policy
	source, err := c.pin(ctx, eng, o.Image, o.Stderr, func(image string, img v1.Image) (err error) {
		baked, err = verifyForCluster(ctx, image, img, o)
		return err
	})
	if err != nil {
		return 0, err
	}
	defer source.Close()
	return plan.Run(ctx, eng, source.Images[0], baked)
}

func (c ClusterOptions) engine() *kube.Engine {
	return &kube.Engine{
		Cluster:      kube.Cluster{Context: c.Context, Namespace: c.Namespace},
		RuntimeClass: c.RuntimeClass, NodeSelector: c.NodeSelector, PendingTimeout: c.PendingTimeout,
	}
}

// refuseLocalOptions refuses what only an engine on this machine can do.
func (c ClusterOptions) refuseLocalOptions(name string, o agentrun.Options) error {
	const noFiles = "a pod can't see this machine's files; list the repository in the policy, and have the command clone it"
	for _, refusal := range []struct {
		isGiven      bool
		flag, reason string
	}{
		{o.Workspace != "", "--workspace", noFiles},
		{o.Clone != "", "--clone", noFiles},
		{len(o.Mounts) > 0, "--mount", "a pod can't see this machine's files; put them in the image"},
		{len(o.Publish) > 0, "--publish", "nothing may connect to the agent's pod; use kubectl port-forward"},
		{o.Limits.Pids > 0, "--pids-limit", "a pod has no such limit of its own; set the kubelet's podPidsLimit"},
		{c.DryRun && o.Audit != "", "--audit", "with --dry-run nothing brings the records back; the keeper prints them to its pod's log"},
	} {
		if refusal.isGiven {
			return fmt.Errorf("%s does not work on Kubernetes: %s", refusal.flag, refusal.reason)
		}
	}
	if name == "" {
		return nil
	}
	if !c.DryRun && isLocalRun(name) {
		return fmt.Errorf("this machine already has a run %q; choose another name", name)
	}
	return kube.CheckName(name)
}

// pin gives the engine the keeper's image and then the agent's, each by its digest and once it has passed
// check. It returns the agent's.
func (c ClusterOptions) pin(
	ctx context.Context, eng *kube.Engine, image string, progress io.Writer, check func(string, v1.Image) error,
) (source *store.Source, err error) {
	for _, image := range slices.Compact([]string{cmp.Or(c.KeeperImage, image), image}) {
		if source != nil {
			_ = source.Close()
		}
		if source, err = c.openInRegistry(ctx, image, progress); err != nil {
			return nil, err
		}
		img := source.Images[0]
		config, err := img.ConfigFile()
		digest, noDigest := img.Digest()
		if err = cmp.Or(err, noDigest); err == nil {
			err = check(image, img)
		}
		if err == nil {
			err = needPods(ctx, image, config)
		}
		if err != nil {
			return nil, errors.Join(err, source.Close())
		}
		eng.Image, eng.Architecture = strings.TrimPrefix(source.Origin, "docker://")+"@"+digest.String(), config.Architecture
		eng.KeeperImage = cmp.Or(eng.KeeperImage, eng.Image)
	}
	return source, nil
}

func (c ClusterOptions) openInRegistry(ctx context.Context, image string, progress io.Writer) (*store.Source, error) {
	if !store.InRegistry(image) {
		return nil, fmt.Errorf("a cluster pulls its images from a registry, and %s is not in one; "+
			"save it there with imgtool build or harden, as in --to registry.example.com/agent", image)
	}
	return store.Open(ctx, image, store.Options{Platform: cmp.Or(c.Platform, "linux/"+runtime.GOARCH), Progress: progress})
}

// needPods refuses a gate that may not know how to prove a NetworkPolicy, or to run its keeper in a pod.
func needPods(ctx context.Context, image string, config *v1.ConfigFile) error {
	diffID := config.Config.Labels[layers.LabelGate]
	if earlier, found := release.OfGate(config.Architecture, diffID); found && slices.Contains(earlier.Features, features.Pods) {
		return nil
	}
	if own, err := release.OwnGate(ctx, config.Architecture); err != nil || own == diffID {
		return err
	}
	return fmt.Errorf("%s has no gate that this imgtool can run on Kubernetes; %s", image, features.Remedy)
}

// verifyForCluster makes the masked launches on this machine, if it can run the image.
func verifyForCluster(ctx context.Context, image string, img v1.Image, o agentrun.Options) (policy.Policy, error) {
	config, err := img.ConfigFile()
	if err != nil {
		return policy.Policy{}, err
	}
	eng, err := engine.Open(ctx, "")
	if err == nil && config.Architecture == runtime.GOARCH {
		return verified(ctx, image, img, o, verify.Options{Engine: eng.Name(), Progress: o.Stderr})
	}
	if o.Stderr != nil {
		fmt.Fprintf(o.Stderr, "imgtool: warning: this machine has no engine for %s, so it gets only the static checks; "+
			"imgtool verify makes the rest on one that has\n", image)
	}
	return verified(ctx, image, img, o, verify.Options{Static: true, Progress: o.Stderr})
}
