package main

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/imgtool/imgtool/layers"
)

func layerCommand() *cobra.Command {
	var dir, arch string
	command := &cobra.Command{
		Use:   "layer [--extract DIR]",
		Short: "Print the gate layer's digest, and write its files for mounting",
		Long: `Print the gate layer's diff ID, which images carry in their dev.deny-gate.layer label and
verify --gate pins. With --extract, also write the layer's files below DIR.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			layer, err := layers.Gate(cmd.Context(), arch)
			if err != nil {
				return err
			}
			if cmd.Flags().Changed("extract") {
				if dir == "" {
					return fmt.Errorf("--extract needs a folder; see %s --help", cmd.CommandPath())
				}
				if err := layers.ExtractGate(layer, dir); err != nil {
					return err
				}
			}
			diffID, err := layer.DiffID()
			if err != nil {
				return err
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), diffID)
			return err
		},
	}
	command.Flags().StringVar(&dir, "extract", "", "write the gate's files below `DIR`")
	command.Flags().StringVar(&arch, "arch", runtime.GOARCH, "the gate's architecture: amd64 or arm64")
	return command
}
