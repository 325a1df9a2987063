package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/imgtool/imgtool/run"
)

// clusterFlags are the flags of --engine kubernetes.
type clusterFlags struct {
	run.ClusterOptions
	set *pflag.FlagSet
}

// addClusterFlags adds those that choose a namespace, and with launches those that place the pods.
func addClusterFlags(cmd *cobra.Command, launches bool) *clusterFlags {
	f := &clusterFlags{set: pflag.NewFlagSet("", pflag.ContinueOnError)}
	f.set.StringVar(&f.Context, "context", "", "the kubeconfig's `CONTEXT` (default: the current one)")
	f.set.StringVar(&f.Namespace, "namespace", "", "the `NAMESPACE` (default: the context's)")
	if launches {
		f.set.StringVar(&f.Platform, "platform", "", "the nodes' `PLATFORM`, such as linux/arm64 (default: this machine's)")
		f.set.StringVar(&f.KeeperImage, "keeper-image", "", "run the keeper, which has the credentials, from this `IMAGE` (default: the agent's)")
		f.set.StringVar(&f.RuntimeClass, "runtime-class", "", "give the agent's pod the RuntimeClass of this `NAME`, as for gVisor or Kata")
		f.set.StringToStringVar(&f.NodeSelector, "node-selector", nil, "use only the nodes with this `LABEL=VALUE`")
		f.set.DurationVar(&f.PendingTimeout, "pending-timeout", time.Minute, "give up if a pod has no node after this `DURATION`")
	}
	if cmd.Name() == "run" {
		f.set.BoolVar(&f.DryRun, "dry-run", false, "print the manifests, and apply nothing")
	}
	f.set.VisitAll(func(flag *pflag.Flag) { flag.Usage = "on Kubernetes, " + flag.Usage })
	cmd.Flags().AddFlagSet(f.set)
	return f
}

// isChosen reports whether the engine is Kubernetes, and refuses its flags for any other.
func (f *clusterFlags) isChosen(engine string) (_ bool, err error) {
	f.set.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed && engine != run.Kubernetes {
			err = fmt.Errorf("--%s needs --engine kubernetes", flag.Name)
		} else if flag.Changed && flag.Value.String() == "" {
			// An unset variable in a script must not choose another cluster, or drop a sandbox.
			err = fmt.Errorf("--%s is empty; give it a value, or leave the flag out", flag.Name)
		}
	})
	if f.PendingTimeout < 0 {
		err = errors.New("--pending-timeout is negative")
	}
	return engine == run.Kubernetes, err
}

// namedRuns is the daemon or a cluster.
type namedRuns interface {
	Attach(ctx context.Context, name string, console run.Console) (int, error)
	Exec(ctx context.Context, name string, argv, env []string, dir string, console run.Console) (int, error)
	Logs(ctx context.Context, name string, lines int, follow bool, console run.Console) error
	Stop(ctx context.Context, name string, timeout time.Duration) error
	Remove(ctx context.Context, name string, force bool) error
}

// addEngineFlag returns a function that gives the cluster that the flags name, or nil.
func addEngineFlag(cmd *cobra.Command) (chosen func() (*run.Cluster, error)) {
	flags := addClusterFlags(cmd, false)
	engine := cmd.Flags().String("engine", "", "with `kubernetes`, take any run of the namespace, also one that was started elsewhere")
	return func() (*run.Cluster, error) {
		switch isChosen, err := flags.isChosen(*engine); {
		case err != nil:
			return nil, err
		case isChosen:
			return flags.Connect(cmd.Context())
		case *engine != "":
			return nil, errors.New("--engine takes only kubernetes here; leave it out for a run on this machine")
		}
		return nil, nil
	}
}

// addRunFinder returns a function that finds where a named run is.
func addRunFinder(cmd *cobra.Command) (find func(name string) (namedRuns, error)) {
	chosen := addEngineFlag(cmd)
	return func(name string) (namedRuns, error) {
		cluster, err := chosen()
		if err == nil && cluster == nil {
			cluster, err = run.FindCluster(name)
		}
		if err != nil {
			return nil, err
		} else if cluster == nil {
			return run.Connect(cmd.Context())
		}
		cluster.Stderr = cmd.ErrOrStderr()
		return cluster, nil
	}
}

// refuseOnCluster fails for the name of a run on a cluster.
func refuseOnCluster(name, reason string) error {
	cluster, err := run.FindCluster(name)
	if cluster != nil {
		return fmt.Errorf("the run %q is on Kubernetes, where %s", name, reason)
	}
	return err
}
