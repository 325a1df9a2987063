package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/imgtool/imgtool/images/agentrun"
	"github.com/imgtool/imgtool/internal/signing"
	"github.com/imgtool/imgtool/run"
)

func runCommand() *cobra.Command {
	options := agentrun.Options{Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}
	console := newConsole()
	var engineName, entrypoint, name string
	var cluster *clusterFlags
	cmd := &cobra.Command{
		Use:   "run IMAGE|claude|codex|sandbox|seat [flags] [-- COMMAND...]",
		Short: "Run an agent with no network and no credential, behind the keeper",
		Long: `Run verifies an image, starts the keeper, and starts the container with no network and no
capabilities. The keeper holds the credentials and is the container's one way out.
claude, codex, sandbox and seat are built-in images, which run builds on first use.

The exit code is the command's. Before the command starts, 1 means that the image failed
verification, 2 that the run was refused or could not start, and 12 that the entrypoint refused.`,
		Example: `  imgtool run claude --clone .
  imgtool run claude --clone . --name fix
  imgtool run codex --clone . --timeout 1h -- codex exec 'Fix the failing test'
  imgtool run out/seat --policy policy.yaml --workspace app -p 3000 -e CI=1
  imgtool run registry.example.com/seat --engine kubernetes --policy policy.yaml -- git clone URL`,
		Args: func(cmd *cobra.Command, args []string) error {
			if dash := cmd.ArgsLenAtDash(); dash == 1 || dash < 0 && len(args) == 1 {
				return nil
			}
			return errors.New("name one image, and put -- before the command: imgtool run IMAGE [flags] -- COMMAND")
		},
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			// An unset variable in a script must not drop the policy, the log or the agent's work.
			for _, name := range []string{"policy", "audit", "workspace", "clone"} {
				if flag := cmd.Flag(name); flag.Changed && flag.Value.String() == "" {
					return fmt.Errorf("--%s is empty; give it a path, or leave the flag out", name)
				}
			}
			if options.SignedBy, err = loadKeyFlag(cmd, "signed-by", signing.LoadPublic); err != nil {
				return err
			}
			options.Image, options.Command = args[0], args[1:]
			if cmd.Flag("entrypoint").Changed {
				// As in Docker, an empty one drops the image's.
				options.Entrypoint = []string{entrypoint}[:min(len(entrypoint), 1)]
			}
			var code int
			switch onCluster, wrong := cluster.isChosen(engineName); {
			case wrong != nil:
				return wrong
			case onCluster && cmd.Flag("name").Changed && name == "":
				return errors.New("--name is empty; give it a value, or leave the flag out")
			case console.Detach && !cmd.Flag("name").Changed:
				return errors.New("--detach needs --name, by which you return to the run")
			case onCluster:
				code, err = cluster.Agent(cmd.Context(), name, options, *console)
				// A Ctrl-C that the agent has survived is not the cause of a later error.
				if err != nil && cmd.Context().Err() != nil && !errors.Is(err, context.Canceled) {
					cmd.PrintErrln("imgtool:", err)
					return couldNotCheck
				}
			case cmd.Flag("name").Changed:
				code, err = createNamedRun(cmd.Context(), name, engineName, options, *console)
			default:
				code, err = run.Agent(cmd.Context(), engineName, options)
			}
			if err == nil && code == 0 && console.Detach && !cluster.DryRun {
				fmt.Println(name)
			}
			if err != nil {
				// Standard output is the command's.
				return printRejection(cmd, err, os.Stderr, "the image did not pass verification, so nothing was run")
			}
			return exitCode(code)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&options.Policy, "policy", "", "policy `FILE`, laid over the image's own (default: the one that imgtool init wrote)")
	flags.StringVar(&options.Clone, "clone", "", "give the agent a clone of the checkout in `DIR`, which only its pushes to lanes can change")
	flags.StringVar(&options.Workspace, "workspace", "", "`DIR` that the agent works in and may change (default: a disposable one)")
	flags.StringVar(&options.Audit, "audit", "", "append the keeper's audit log to `FILE`")
	flags.StringArrayVarP(&options.Env, "env", "e", nil, "pass a variable, as `NAME[=VALUE]`")
	flags.StringArrayVarP(&options.Mounts, "mount", "v", nil, "share a file or folder, as `SOURCE[:TARGET][:ro]`")
	flags.StringArrayVarP(&options.Publish, "publish", "p", nil, "publish a port on this machine's loopback, as `[HOST_PORT:]PORT`")
	flags.StringVar(&entrypoint, "entrypoint", "", "run this `PROGRAM` in place of the image's own entrypoint; the gate's stays")
	flags.StringVarP(&options.WorkDir, "workdir", "w", "", "start the command in this `DIR` of the container")
	flags.StringVar(&engineName, "engine", "", "`ENGINE`: runc, podman, docker or kubernetes (default: the first on this machine that works)")
	flags.StringVar(&name, "name", "", "let the run outlive this terminal under this `NAME`, and on this machine keep its home and workspace")
	flags.BoolVarP(&console.Detach, "detach", "d", false, "with --name, return once the command has started")
	flags.BoolVarP(&console.TTY, "tty", "t", false, "with --name, give the command a terminal even if imgtool has none")
	flags.BoolVarP(&console.Interactive, "interactive", "i", false, "with --detach, keep the command's input open for attach")
	addSignedByFlag(cmd)
	addDetachKeys(flags, console)
	addLimitFlags(cmd, &options)
	cluster = addClusterFlags(cmd, true)
	return cmd
}

func createNamedRun(ctx context.Context, name, engine string, options agentrun.Options, console run.Console) (int, error) {
	if err := refuseOnCluster(name, "it keeps that name until imgtool rm"); err != nil {
		return 0, err
	}
	daemon, err := run.Connect(ctx)
	if err != nil {
		return 0, err
	}
	return daemon.Create(ctx, name, engine, options, console)
}
