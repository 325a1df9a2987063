//go:build linux

// Command deny-gate-proofs proves inside a live container that the gate holds, and prints a
// receipt.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/imgtool/imgtool/shim/oneline"
	"github.com/imgtool/imgtool/shim/proofs"
	"github.com/imgtool/imgtool/shim/receipt"
)

const usage = `Usage: deny-gate-proofs [--box NAME] [--image DIGEST] [--engine TEXT] [--hold]

Proves on scratch repositories that this container's gate holds, and prints one JSON receipt.
Run it as the agent's user. Exit codes: 0 complete and passing, 1 failed or incomplete, 2 no receipt.
`

func main() {
	// The signals stay caught until the exit, or a second one could replace the exit code.
	ctx, _ := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	code, err := run(ctx)
	if err != nil {
		report(err.Error())
		code = 2
	}
	os.Exit(code)
}

func report(line string) { fmt.Fprintln(os.Stderr, "deny-gate-proofs:", oneline.Text(line)) }

func run(ctx context.Context) (int, error) {
	var options proofs.Options
	host, _ := os.Hostname() // without one, the check below asks for --box
	flag.StringVar(&options.Box, "box", host, "the `NAME` of the box that runs this container")
	flag.StringVar(&options.ImageDigest, "image", "", "the `DIGEST` of this container's image, alone or as NAME@DIGEST")
	flag.StringVar(&options.Engine, "engine", "", "the engine and its version, as `TEXT` (default: a guess at its name)")
	flag.StringVar(&options.Upstream, "upstream", "",
		"for imgtool prove: push to the scratch upstream at `URL`, and prove nothing else")
	hold := flag.Bool("hold", false, "after the receipt, wait for a signal and exit 0, as a DaemonSet needs")
	version := flag.Bool("version", false, "print the version of the receipts")
	flag.Usage = func() {
		fmt.Fprint(os.Stderr, usage, "\n")
		flag.PrintDefaults()
	}
	flag.Parse()
	if *version {
		_, err := fmt.Printf("%s%d\n", proofs.Banner, receipt.Version)
		return 0, err
	}
	options.ImageDigest = options.ImageDigest[strings.LastIndex(options.ImageDigest, "@")+1:]
	if err := check(options); err != nil {
		return 0, err
	}

	r, err := proofs.Run(ctx, options)
	if err != nil {
		return 0, err
	}
	code := 0
	// Where both streams go to one log, a late line could land inside the receipt.
	if !*hold && options.Upstream == "" {
		for _, fault := range r.Faults() {
			report(fault)
			code = 1
		}
	}
	if _, err := os.Stdout.Write(r.Encode()); err != nil {
		return 0, err
	}
	if *hold {
		<-ctx.Done()
	}
	return code, nil
}

func check(options proofs.Options) error {
	switch {
	case flag.NArg() > 0:
		return errors.New("it takes no arguments; see --help")
	case options.ImageDigest != "" && !receipt.IsDigest(options.ImageDigest):
		return fmt.Errorf("--image %q is no digest; write sha256:HEX or NAME@sha256:HEX", options.ImageDigest)
	}
	if err := receipt.CheckBox(options.Box); err != nil {
		return fmt.Errorf("--box: %w", err)
	}
	return nil
}
