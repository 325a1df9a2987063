package main

import (
	"errors"
	"fmt"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/spf13/cobra"

	"github.com/imgtool/imgtool/images/store"
	"github.com/imgtool/imgtool/layers"
	"github.com/imgtool/imgtool/layers/harden"
	"github.com/imgtool/imgtool/layers/tree"
	"github.com/imgtool/imgtool/shim/oneline"
	"github.com/imgtool/imgtool/verify"
)

func hardenCommand() *cobra.Command {
	var (
		options                  harden.Options
		to, platform, policyPath string
	)
	command := &cobra.Command{
		Use:   "harden IMAGE --to IMAGE",
		Short: "Add the gate to an image, with no rebuild",
		Long: `Append the gate and a policy to an image, verify the result statically, and save it. This needs
no BuildKit, engine or root. The image's own layers stay as they are. An image that runs as root gets
a user with a home and a workspace, and one with an older gate gets this imgtool's.`,
		Example: `  imgtool harden registry.example.com/agent:1 --to registry.example.com/agent:1-gated
  imgtool harden docker-daemon:agent:dev --to docker-daemon:agent:gated --policy policy.yaml`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if to == "" {
				return errors.New("say where the result goes, with --to IMAGE")
			}
			if cmd.Flags().Changed("user") && options.User == "" {
				return errors.New("--user needs a UID, such as 1000")
			}
			if err := store.CheckDestination(to, 1); err != nil {
				return err
			}
			if options.Policy, err = policyFlag(cmd, policyPath); err != nil {
				return err
			}
			transfer := store.Options{Platform: platform, Progress: cmd.ErrOrStderr()}
			source, err := store.Open(cmd.Context(), args[0], transfer)
			if err != nil {
				return err
			}
			defer source.Close()
			options.Origin = source.Origin
			reader := verify.NewReader()
			images, err := hardenEach(cmd, reader, args[0], source.Images, options)
			if err != nil {
				return err
			}
			report, err := verify.Images(cmd.Context(), []verify.Subject{{Name: to, Origin: options.Origin, Images: images}}, verify.Options{Static: true, Reader: reader})
			if err != nil {
				return err
			}
			if err := verdict(report); err != nil {
				printErr := report.Write(cmd.OutOrStdout(), "text")
				cmd.PrintErrln("imgtool: the hardened image did not pass verification, so it was not saved")
				return errors.Join(err, printErr)
			}
			if err := store.Save(cmd.Context(), to, images, transfer); err != nil {
				return err
			}
			return printHardened(cmd, report)
		},
	}
	flags := command.Flags()
	flags.StringVar(&to, "to", "", "save the result as `IMAGE`")
	flags.StringVar(&policyPath, "policy", "", "bake in the policy in `FILE` (default: the image's own, else the default policy)")
	flags.StringVar(&options.User, "user", "", "run as `UID`[:GID] (default: the image's user, or 1000 if that is root)")
	flags.StringVar(&platform, "platform", "", "harden only this `OS/ARCH` of a multi-platform image")
	return command
}

// hardenEach leaves out the platforms that have no gate, so that nothing ungated is saved.
func hardenEach(cmd *cobra.Command, reader *tree.Reader, name string, images []v1.Image, options harden.Options) ([]v1.Image, error) {
	var hardened []v1.Image
	for _, image := range images {
		config, err := image.ConfigFile()
		if err != nil {
			return nil, err
		}
		title := fmt.Sprintf("%s (%s)", name, config.Platform())
		result, err := harden.Image(cmd.Context(), reader, image, options)
		switch {
		case errors.Is(err, layers.ErrArchitecture) && len(images) > 1:
			cmd.PrintErrln(oneline.Text(fmt.Sprintf("%s: left out, as %v", title, layers.ErrArchitecture)))
		case errors.Is(err, harden.ErrNoGit):
			cmd.PrintErrln(oneline.Text(fmt.Sprintf("imgtool: hardening %s: %v", title, err)))
			return nil, checkFailed
		case err != nil:
			return nil, fmt.Errorf("hardening %s: %w", title, err)
		default:
			for _, note := range result.Notes {
				cmd.PrintErrln(oneline.Text(title + ": " + note))
			}
			hardened = append(hardened, result.Image)
		}
	}
	if len(hardened) == 0 {
		return nil, fmt.Errorf("hardening %s: %w", name, layers.ErrArchitecture)
	}
	return hardened, nil
}

func printHardened(cmd *cobra.Command, report *verify.Report) error {
	for _, image := range report.Images {
		line := fmt.Sprintf("saved %s (%s) %s, which runs as user %s", image.Name, image.Platform, image.Digest, image.Policy.Launch.User)
		if warnings := slices.DeleteFunc(image.Checks, func(r verify.Result) bool { return r.Status != verify.Warn }); len(warnings) > 0 {
			line += fmt.Sprintf("; imgtool verify lists its warnings (%d)", len(warnings))
		}
		if _, err := fmt.Fprintln(cmd.OutOrStdout(), oneline.Text(line)); err != nil {
			return err
		}
	}
	return nil
}
