package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"

	"github.com/spf13/cobra"

	"github.com/imgtool/imgtool/images/agentrun"
	"github.com/imgtool/imgtool/images/engine"
	"github.com/imgtool/imgtool/images/store"
	"github.com/imgtool/imgtool/internal/signing"
	"github.com/imgtool/imgtool/layers"
	"github.com/imgtool/imgtool/shim/oneline"
	"github.com/imgtool/imgtool/shim/policyfile"
	"github.com/imgtool/imgtool/shim/receipt"
	"github.com/imgtool/imgtool/verify/prove"
)

type proveFlags struct {
	receipts, box, engine, policy, key string
	mountGate                          bool
	cluster                            *clusterFlags
}

func proveCommand() *cobra.Command {
	var flags proveFlags
	command := &cobra.Command{
		Use:   "prove IMAGE --receipts DIR",
		Short: "Prove on this box that the gate holds, and write the box's receipt",
		Long: `Launch IMAGE through its own entrypoint, run the live proofs in it, and write DIR/NAME.json.
A refused launch writes a failing receipt. Read the receipts with imgtool receipts.

With --policy, the proofs run under the policy that imgtool run --policy FILE would give IMAGE.
None of its credentials is read, and none of its hosts is contacted.
With --engine kubernetes, each node is a box and gets a receipt.

Exit codes: 0 complete and passing, 1 failed or incomplete, 2 no receipt was written.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return flags.run(cmd, args[0]) },
	}
	host, _ := os.Hostname() // without one, the empty name is refused
	command.Flags().StringVar(&flags.receipts, "receipts", "", "write the receipt into `DIR`")
	command.Flags().StringVar(&flags.box, "box", host, "this box's `NAME`; on Kubernetes, the only node to prove")
	command.Flags().StringVar(&flags.engine, "engine", "", "`ENGINE`: runc, podman, docker or kubernetes (default: the first on this machine that works)")
	command.Flags().BoolVar(&flags.mountGate, "mount-gate", false, "mount this imgtool's gate, read-only, into an image that has none")
	command.Flags().StringVar(&flags.policy, "policy", "", "prove under the run's policy in `FILE`; with --mount-gate, mount it as the image's")
	command.Flags().StringVar(&flags.key, "key", "", "sign the receipt with this box's private key, in `FILE`")
	flags.cluster = addClusterFlags(command, true)
	return command
}

func (f proveFlags) run(cmd *cobra.Command, image string) error {
	ctx := cmd.Context()
	if f.receipts == "" {
		return errors.New("name a folder for the receipt with --receipts DIR")
	}
	if cmd.Flags().Changed("policy") && f.policy == "" {
		return errors.New("--policy needs a file")
	}
	save := prove.Save
	if cmd.Flags().Changed("key") {
		key, err := signing.LoadPrivate(f.key)
		if err != nil {
			return fmt.Errorf("--key: %w", err)
		}
		save = func(path string, r *receipt.Receipt) error { return prove.SaveSigned(path, r, key) }
	}
	path, err := prove.Destination(f.receipts, f.box)
	if err != nil {
		return err
	}
	onCluster, err := f.cluster.isChosen(f.engine)
	if err != nil {
		return err
	}
	options, err := f.options(ctx, cmd.ErrOrStderr())
	if err != nil {
		return err
	}
	if onCluster {
		return f.proveNodes(cmd, image, options, save)
	}
	if options.Engine, err = engine.Open(ctx, f.engine); err != nil {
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
	if err := save(path, r); err != nil {
		return err
	}
	return reportReceipt(cmd.OutOrStdout(), r, path)
}

func (f proveFlags) proveNodes(cmd *cobra.Command, image string, options prove.Options, save func(string, *receipt.Receipt) error) error {
	if !cmd.Flag("box").Changed {
		if options.Box = ""; cmd.Flag("key").Changed {
			return errors.New("a key is one box's, so --key needs --box NODE")
		}
	}
	cmd.PrintErrf("proving %s on kubernetes\n", oneline.Text(image))
	receipts, err := f.cluster.Prove(cmd.Context(), image, options)
	if err != nil {
		return err
	}
	var nodes, unproved []string
	for _, r := range receipts {
		path, err := prove.Destination(f.receipts, r.Box)
		if err == nil {
			err = save(path, r)
		}
		if err != nil {
			return err
		}
		if nodes = append(nodes, r.Box); reportReceipt(cmd.OutOrStdout(), r, path) != nil {
			unproved = append(unproved, r.Box)
		}
	}
	if unproved != nil {
		fmt.Fprintf(cmd.OutOrStdout(), "%d of %d nodes gave no passing receipt: %s\n", len(unproved), len(nodes), strings.Join(unproved, ", "))
		return checkFailed
	}
	cmd.PrintErrf("imgtool: to clear them, give imgtool receipts --boxes %s\n", strings.Join(nodes, ","))
	return nil
}

func (f proveFlags) options(ctx context.Context, stderr io.Writer) (options prove.Options, err error) {
	options.Box, options.Stderr = f.box, stderr
	if f.policy != "" && f.mountGate {
		file, err := policyfile.Load(f.policy)
		if err != nil {
			return options, err
		}
		options.Policy = &file.Policy
	} else if f.policy != "" {
		if options.Run, err = agentrun.NewPreview(f.policy); err != nil {
			return options, err
		}
	}
	if f.mountGate {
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
