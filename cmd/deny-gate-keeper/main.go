// Command deny-gate-keeper is the keeper as a service, for launchers other than imgtool run.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"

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
	config := keeper.Config{Token: secretfile.Clean(os.Getenv(link.EnvToken)), Notices: os.Stderr}
	policy := flag.String("policy", "", "the policy `FILE` (required)")
	address := flag.String("listen", "", "a Unix socket's path, or HOST:PORT, as the `ADDRESS` to serve (required)")
	tokenFile := flag.String("token-file", "",
		"the `FILE` with the token that containers must show (default: $"+link.EnvToken+")")
	flag.StringVar(&config.Audit, "audit", "", "append to this audit log `FILE`")
	flag.StringVar(&config.StateDir, "state", "", "keep copies of the repositories below `DIR` (default: $TMPDIR)")
	flag.Parse()
	if *policy == "" || *address == "" || flag.NArg() > 0 {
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

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	// A closed pipe for its messages must not end the keeper.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	k, err := keeper.New(config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, k.Close()) }()
	listener, err := keeper.Listen(ctx, *address)
	if err != nil {
		return err
	}
	fmt.Println("listening on", listener.Addr())
	context.AfterFunc(ctx, func() { _ = k.Close() })
	return k.Serve(listener)
}
