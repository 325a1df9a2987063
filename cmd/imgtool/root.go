package main

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// version is set by make; go install leaves it to the module's version.
var version string

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "imgtool",
		Short: "Build, verify and run container images in which a coding agent can't push to main",
		Long: `imgtool builds, verifies and runs container images in which a coding agent can't push to main.

Exit codes: 0 holds, 1 a check failed or the decision is DENY, 2 could not check.`,
		Version:       fmt.Sprintf("%s (%s %s/%s)", moduleVersion(), runtime.Version(), runtime.GOOS, runtime.GOARCH),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	root.AddCommand(
		buildCommand(), lockCommand(), hardenCommand(), verifyCommand(), layerCommand(),
		explainCommand(), initCommand(), runCommand(), auditCommand(), proveCommand(), receiptsCommand(),
		cacheCommand(), psCommand(), daemonCommand(), dashboardCommand(), keygenCommand(), signCommand(),
	)
	root.AddCommand(append(namedCommands(), approvalCommands()...)...)
	return root
}

func moduleVersion() string {
	if info, ok := debug.ReadBuildInfo(); version == "" && ok {
		return info.Main.Version
	}
	return version
}
