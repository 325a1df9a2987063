// Command deny-gate-keeper is the keeper as a service: in a pod, or for a launcher of your own.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/imgtool/imgtool/internal/control"
	"github.com/imgtool/imgtool/shim/keeper"
	"github.com/imgtool/imgtool/shim/keeper/link"
	"github.com/imgtool/imgtool/shim/oneline"
	"github.com/imgtool/imgtool/shim/policyfile"
	"github.com/imgtool/imgtool/shim/secretfile"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "deny-gate-keeper:", oneline.Text(err.Error()))
		os.Exit(2)
	}
}

func run() (err error) {
	config := keeper.Config{Token: secretfile.Clean(os.Getenv(link.EnvToken))}
	service := control.Service{Stdout: os.Stdout, Stderr: os.Stderr}
	policy := flag.String("policy", "", "the policy `FILE` (required)")
	flag.StringVar(&service.Listen, "listen", "", "a Unix socket's path, or HOST:PORT, as the `ADDRESS` to serve (required)")
	tokenFile := flag.String("token-file", "",
		"the `FILE` with the token that containers must show (default: $"+link.EnvToken+")")
	flag.StringVar(&config.Audit, "audit", "", "append to this audit log `FILE`")
	flag.BoolVar(&service.PrintAudit, "print-audit", false, "also print the audit log's records")
	flag.StringVar(&config.Run, "run", "", "the run's `NAME` in the audit log (default: a random one)")
	flag.StringVar(&config.StateDir, "state", "", "keep copies of the repositories below `DIR` (default: $TMPDIR)")
	flag.StringVar(&service.Canary, "canary", "", "also answer on this `HOST:PORT`, which the agent's egress policy must close")
	flag.StringVar(&service.Control, "control", "", "for imgtool: take its requests on the Unix socket at `PATH`")
	connect := flag.String("connect", "", "for imgtool: only join standard input and output with the Unix socket at `PATH`")
	flag.Parse()
	if *connect != "" {
		return control.Connect(*connect, os.Stdin, os.Stdout)
	}
	if *policy == "" || service.Listen == "" || flag.NArg() > 0 {
		return errors.New("give --policy FILE and --listen ADDRESS, and no other argument; see --help")
	}
	if *tokenFile != "" {
		if config.Token, err = secretfile.Read(*tokenFile); err != nil {
			return fmt.Errorf("reading the token: %w", err)
		}
	}
	if config.Token == "" {
		return errors.New("give a token in --token-file or " + link.EnvToken + "; make one with openssl rand -hex 32")
	}
	if config.Policy, err = policyfile.Load(*policy); err != nil {
		return err
	}

	// The signals stay caught until the exit, or a second one could replace the exit code.
	ctx, _ := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	// A closed pipe for its messages must not end the keeper.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	return service.Run(ctx, config)
}
