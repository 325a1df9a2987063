package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/imgtool/imgtool/images/store"
	"github.com/imgtool/imgtool/layers/harden"
	"github.com/imgtool/imgtool/shim/oneline"
	"github.com/imgtool/imgtool/verify"
	"github.com/imgtool/imgtool/verify/hardening"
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
			if options.Policy, err = policyFlag(cmd, policyPath); err != nil {
				return err
			}
			transfer := store.Options{Platform: platform, Progress: cmd.ErrOrStderr()}
			report, err := hardening.Copy(cmd.Context(), args[0], to, options, transfer)
			if errors.Is(err, harden.ErrNoGit) {
				cmd.PrintErrln("imgtool:", oneline.Text(err.Error()))
				return checkFailed
			}
			if err != nil {
				return printRejection(cmd, err, cmd.OutOrStdout(), "the hardened image did not pass verification, so it was not saved")
			}
			return printHardened(cmd, report)
		},
	}
	flags := command.Flags()
	flags.StringVar(&to, "to", "", "save the result as `IMAGE`")
	flags.StringVar(&policyPath, "policy", "", "bake in the policy in `FILE` (default: the image's own, else the default policy)")
	flags.StringVar(&options.User, "user", "", "run as `UID`[:GID] (default: the image's user, or 1000 if that is root)")
	options.Chown = flags.StringArray("chown", nil, "also give the user this `FOLDER` of the image, with all that is in it")
	flags.StringVar(&platform, "platform", "", "harden only this `OS/ARCH` of a multi-platform image")
	return command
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
