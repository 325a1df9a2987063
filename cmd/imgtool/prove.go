package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/imgtool/imgtool/images/engine"
	"github.com/imgtool/imgtool/images/store"
	"github.com/imgtool/imgtool/layers"
	"github.com/imgtool/imgtool/shim/oneline"
	"github.com/imgtool/imgtool/shim/policyfile"
	"github.com/imgtool/imgtool/shim/receipt"
	"github.com/imgtool/imgtool/verify/prove"
)

type proveFlags struct {
	receipts, box, engine, policy string
	mountGate                     bool
}

func proveCommand() *cobra.Command {
	var flags proveFlags
	command := &cobra.Command{
		Use:   "prove IMAGE --receipts DIR",
		Short: "Prove on this box that the gate holds, and write the box's receipt",
		Long: `Launch IMAGE through its own entrypoint, run the live proofs in it, and write DIR/NAME.json.
A refused launch writes a failing receipt. Read the receipts with imgtool receipts.

Exit codes: 0 complete and passing, 1 failed or incomplete, 2 no receipt was written.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return flags.run(cmd, args[0]) },
	}
	host, _ := os.Hostname() // without one, the empty name is refused
	command.Flags().StringVar(&flags.receipts, "receipts", "", "write the receipt into `DIR`")
	command.Flags().StringVar(&flags.box, "box", host, "this box's `NAME`")
	command.Flags().StringVar(&flags.engine, "engine", "", "runc, podman or docker (default: the first that is usable)")
	command.Flags().BoolVar(&flags.mountGate, "mount-gate", false, "mount this imgtool's gate, read-only, into an image that has none")
	command.Flags().StringVar(&flags.policy, "policy", "", "with --mount-gate, mount the policy in `FILE` too")
	return command
}

func (f proveFlags) run(cmd *cobra.Command, image string) error {
	ctx := cmd.Context()
	if f.receipts == "" {
		return errors.New("name a folder for the receipt with --receipts DIR")
	}
	if cmd.Flags().Changed("policy") && (!f.mountGate || f.policy == "") {
		return errors.New("--policy FILE goes with --mount-gate; an image that holds the gate is proved with its own policy")
	}
	path, err := prove.Destination(f.receipts, f.box)
	if err != nil {
		return err
	}
	options, err := f.options(ctx)
	if err != nil {
		return err
	}
	source, err := store.Open(ctx, image, store.Options{Platform: "linux/" + runtime.GOARCH, Progress: cmd.ErrOrStderr()})
	if err != nil {
		return err
	}
	defer source.Close()
	fmt.Fprintf(cmd.ErrOrStderr(), "proving %s on %s\n", oneline.Text(image), options.Engine.Name())
	r, err := prove.Image(ctx, source.Images[0], options)
	if err != nil {
		return err
	}
	if err := prove.Save(path, r); err != nil {
		return err
	}
	return reportReceipt(cmd.OutOrStdout(), r, path)
}

func (f proveFlags) options(ctx context.Context) (options prove.Options, err error) {
	options.Box = f.box
	if f.policy != "" {
		file, err := policyfile.Load(f.policy)
		if err != nil {
			return options, err
		}
		options.Policy = &file.Policy
	}
	if options.Engine, err = engine.Open(ctx, f.engine); err == nil && f.mountGate {
		options.Gate, err = layers.Gate(ctx, runtime.GOARCH)
	}
	return options, err
}

func reportReceipt(w io.Writer, r *receipt.Receipt, path string) error {
	faults := r.Faults()
	for _, fault := range faults {
		fmt.Fprintln(w, oneline.Text(fault))
	}
	if len(faults) > 0 {
		fmt.Fprintf(w, "%s: NOT PROVED; wrote %s\n", r.Box, oneline.Text(path))
		return checkFailed
	}
	_, err := fmt.Fprintf(w, "%s: all %d proofs pass; wrote %s\n", r.Box, len(r.Proofs), oneline.Text(path))
	return err
}
