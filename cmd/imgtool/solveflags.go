package main

import (
	"cmp"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/imgtool/imgtool/images"
	"github.com/imgtool/imgtool/internal/agents"
)

// addSolveFlags adds the flags that build and lock share.
func addSolveFlags(cmd *cobra.Command, options *images.Options) {
	f := cmd.Flags()
	f.StringVar(&options.Base, "base", "", "start from this Debian-family `IMAGE` or Dockerfile, whatever the spec says")
	f.StringSliceVar(&options.Platforms, "platform", nil, "linux/amd64, linux/arm64 or both, with a comma between (default this machine's)")
	f.StringVar(&options.BuildKit.Address, "buildkit", "", "use the BuildKit at this `ADDRESS` (default $BUILDKIT_HOST, or else a private one)")
	f.StringVar(&options.BuildKit.CACert, "tlscacert", "", "trust BuildKit's certificate if the CA in this `FILE` signed it")
	f.StringVar(&options.BuildKit.Cert, "tlscert", "", "show BuildKit the client certificate in this `FILE`")
	f.StringVar(&options.BuildKit.Key, "tlskey", "", "the `FILE` with that certificate's key")
	f.StringVar(&options.BuildKit.ServerName, "tlsservername", "", "the `NAME` on BuildKit's certificate (default its host)")
	f.StringVar(&options.ProgressMode, "progress", "", "auto, plain, tty, quiet or rawjson (default $BUILDKIT_PROGRESS, or else auto)")
}

func newPlan(cmd *cobra.Command, specs []string, options images.Options) (*images.Plan, error) {
	for _, name := range []string{"file", "policy", "user"} {
		if flag := cmd.Flags().Lookup(name); flag != nil && flag.Changed && flag.Value.String() == "" {
			return nil, fmt.Errorf("--%s is empty; give it a value, or leave it out", name)
		}
	}
	options.Progress, options.Notes = cmd.ErrOrStderr(), cmd.ErrOrStderr()
	options.BuildKit.Address = cmp.Or(options.BuildKit.Address, os.Getenv("BUILDKIT_HOST"))
	options.ProgressMode = cmp.Or(options.ProgressMode, os.Getenv("BUILDKIT_PROGRESS"))
	return images.NewPlan(specs, options)
}

func completeSpecs(*cobra.Command, []string, string) ([]cobra.Completion, cobra.ShellCompDirective) {
	return append(agents.Names(), "sandbox", "seat"), cobra.ShellCompDirectiveDefault
}
