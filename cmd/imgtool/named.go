package main

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/imgtool/imgtool/run"
)

func namedCommands() []*cobra.Command {
	return []*cobra.Command{attachCommand(), execCommand(), logsCommand(), stopCommand(), startCommand(), rmCommand()}
}

// withDaemon returns a command's RunE, whose result is an exit code.
func withDaemon(do func(cmd *cobra.Command, daemon *run.Daemon, args []string) (int, error)) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		daemon, err := run.Connect(cmd.Context())
		if err != nil {
			return err
		}
		return exit(do(cmd, daemon, args))
	}
}

func exit(code int, err error) error {
	if err != nil {
		return err
	}
	return exitCode(code)
}

// eachRun goes on after an error, and prints the names for which do has worked, as Docker does.
func eachRun(cmd *cobra.Command, names []string, do func(name string) error) (code int, _ error) {
	for _, name := range names {
		if err := do(name); err == nil {
			fmt.Fprintln(cmd.OutOrStdout(), name)
		} else if failed, ok := errors.AsType[exitCode](err); ok {
			code = int(failed)
		} else {
			cmd.PrintErrln("imgtool:", describe(cmd.Context(), err))
			code = int(couldNotCheck)
		}
	}
	return code, nil
}

func newConsole() *run.Console {
	return &run.Console{Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}
}

func addDetachKeys(flags *pflag.FlagSet, console *run.Console) {
	flags.StringVar(&console.DetachKeys, "detach-keys", "ctrl-p,ctrl-q", "the `KEYS` that leave a named run's terminal; '' for none")
}

func attachCommand() *cobra.Command {
	console, noStdin := newConsole(), false
	cmd := &cobra.Command{
		Use:   "attach NAME",
		Short: "Return to a named run's command; Ctrl-P Ctrl-Q leaves it running",
		Args:  cobra.ExactArgs(1),
	}
	find := addRunFinder(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		runs, err := find(args[0])
		if err != nil {
			return err
		}
		if noStdin {
			console.Stdin = nil
		}
		return exit(runs.Attach(cmd.Context(), args[0], *console))
	}
	addDetachKeys(cmd.Flags(), console)
	cmd.Flags().BoolVar(&noStdin, "no-stdin", false, "only watch")
	return cmd
}

func execCommand() *cobra.Command {
	console := newConsole()
	var env []string
	var dir string
	cmd := &cobra.Command{
		Use:     "exec [flags] NAME [--] COMMAND...",
		Short:   "Run one more command in a named run, with the same checks and variables",
		Example: "  imgtool exec fix bash\n  imgtool exec fix -- git log -3",
		Args:    cobra.MinimumNArgs(1),
	}
	find := addRunFinder(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		// Flags may also stand between the name and the command.
		if err := cmd.Flags().Parse(args[1:]); err != nil {
			return cmd.FlagErrorFunc()(cmd, err)
		}
		if cmd.Flags().NArg() == 0 {
			return errors.New("name a command: imgtool exec NAME -- COMMAND")
		}
		runs, err := find(args[0])
		if err != nil {
			return err
		}
		return exit(runs.Exec(cmd.Context(), args[0], cmd.Flags().Args(), env, dir, *console))
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.StringArrayVarP(&env, "env", "e", nil, "pass a variable, as `NAME[=VALUE]`")
	flags.StringVarP(&dir, "workdir", "w", "", "start the command in this `DIR` of the container")
	flags.BoolVarP(&console.TTY, "tty", "t", false, "give the command a terminal even if imgtool has none")
	flags.BoolP("interactive", "i", true, "has no effect: the command always gets the input")
	return cmd
}

func logsCommand() *cobra.Command {
	follow, lines := false, -1
	cmd := &cobra.Command{
		Use:   "logs NAME",
		Short: "Print what a named run's command has written",
		Args:  cobra.ExactArgs(1),
	}
	find := addRunFinder(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		runs, err := find(args[0])
		if err != nil {
			return err
		}
		return runs.Logs(cmd.Context(), args[0], lines, follow, *newConsole())
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on until the run ends")
	cmd.Flags().FuncP("tail", "n", "print only the last `N` lines (default: all)", func(text string) (err error) {
		if text != "all" {
			lines, err = strconv.Atoi(text)
		}
		if err != nil {
			return errors.New("give a number of lines, or all")
		}
		return nil
	})
	return cmd
}

func stopCommand() *cobra.Command {
	var seconds uint32
	cmd := &cobra.Command{
		Use:   "stop NAME...",
		Short: "End named runs",
		Long:  "End named runs. On this machine their homes and workspaces are kept; on Kubernetes, work that was not pushed is lost.",
		Args:  cobra.MinimumNArgs(1),
	}
	find := addRunFinder(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		// All count their seconds at once.
		stopped := map[string]func() error{}
		for _, name := range args {
			runs, err := find(name)
			if err != nil {
				return err
			}
			stopped[name] = sync.OnceValue(func() error { return runs.Stop(cmd.Context(), name, time.Duration(seconds)*time.Second) })
			go stopped[name]() //nolint:errcheck // the second call returns it
		}
		return exit(eachRun(cmd, args, func(name string) error { return stopped[name]() }))
	}
	cmd.Flags().Uint32VarP(&seconds, "timeout", "t", 10, "`SECONDS` between SIGTERM and the kill")
	cmd.Flags().AddFlag(&pflag.Flag{Name: "time", Value: cmd.Flag("timeout").Value, Hidden: true}) // Docker's earlier name
	return cmd
}

func startCommand() *cobra.Command {
	console, attach := newConsole(), false
	cmd := &cobra.Command{
		Use:     "start NAME... [flags] [-- COMMAND...]",
		Short:   "Start named runs again, with their homes and workspaces",
		Long:    "Start reads the policy, the credentials and the image anew. A COMMAND replaces the run's own for this start.",
		Example: "  imgtool start -a fix -- claude -c",
		RunE: withDaemon(func(cmd *cobra.Command, daemon *run.Daemon, args []string) (int, error) {
			names, command := args, []string(nil)
			if dash := cmd.ArgsLenAtDash(); dash >= 0 {
				names, command = args[:dash], args[dash:]
			}
			for _, name := range names {
				if err := refuseOnCluster(name, "no file outlasts the command; remove the run, and make a new one"); err != nil {
					return 0, err
				}
			}
			if console.Detach = !attach; len(names) == 0 || attach && len(names) > 1 {
				return 0, errors.New("name a run, or without --attach several")
			} else if attach {
				return daemon.Start(cmd.Context(), names[0], command, *console)
			}
			return eachRun(cmd, names, func(name string) error {
				code, err := daemon.Start(cmd.Context(), name, command, *console)
				if code != 0 {
					return exitCode(code)
				}
				return err
			})
		}),
	}
	cmd.Flags().BoolVarP(&attach, "attach", "a", false, "attach to the command")
	cmd.Flags().BoolVarP(&attach, "interactive", "i", false, "the same as --attach")
	addDetachKeys(cmd.Flags(), console)
	return cmd
}

func rmCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "rm NAME...",
		Short: "Delete named runs with their homes and workspaces, unless a repository there has unpushed work",
		Args:  cobra.MinimumNArgs(1),
	}
	find := addRunFinder(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return exit(eachRun(cmd, args, func(name string) error {
			runs, err := find(name)
			if err != nil {
				return err
			}
			return runs.Remove(cmd.Context(), name, force)
		}))
	}
	cmd.Flags().BoolVarP(&force, "force", "f", false, "also a run that has not ended, has unpushed work, or has audit records that can't be brought back")
	return cmd
}
