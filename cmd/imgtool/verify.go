package main

import (
	"errors"
	"fmt"
	"io"
	"runtime/debug"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/spf13/cobra"

	"github.com/imgtool/imgtool/images/store"
	"github.com/imgtool/imgtool/internal/signing"
	"github.com/imgtool/imgtool/shim/policyfile"
	"github.com/imgtool/imgtool/verify"
)

func verifyCommand() *cobra.Command {
	var (
		options                      verify.Options
		format, platform, policyPath string
		gates                        []string
	)
	command := &cobra.Command{
		Use:   "verify IMAGE...",
		Short: "Check that images hold a working gate",
		Long: `Check each image's digests, config and final file tree, then launch it with the gate broken in
one way after another, and see that it refuses to start.

An IMAGE is oci:DIR[:TAG], oci-archive:FILE, docker-archive:FILE, docker-daemon:REF,
containers-storage:REF, docker://REF, or a bare path or registry reference.

Exit codes: 0 holds, 1 a check failed, 2 could not check.`,
		Example: `  imgtool verify out/sandbox out/seat
  imgtool verify --static --strict --format sarif registry.example.com/agent:1`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, names []string) (err error) {
			if err := verify.CheckFormat(format); err != nil {
				return err
			}
			if options.Gates, err = parseGates(gates); err != nil {
				return err
			}
			if options.Policy, err = policyFlag(cmd, policyPath); err != nil {
				return err
			}
			if options.SignedBy, err = loadKeyFlag(cmd, "signed-by", signing.LoadPublic); err != nil {
				return err
			}
			// Most of the heap is the file tree, which stays live, so collect before it doubles.
			debug.SetGCPercent(40)
			options.Progress = cmd.ErrOrStderr()
			var subjects []verify.Subject
			for _, name := range names {
				source, err := store.Open(cmd.Context(), name, store.Options{Platform: platform, Progress: options.Progress})
				if errors.Is(err, store.ErrCorrupt) {
					subjects = append(subjects, verify.Subject{Name: name, Corrupt: err})
					continue
				} else if err != nil {
					return err
				}
				defer source.Close()
				subjects = append(subjects, verify.Subject{Name: name, Origin: source.Origin, Images: source.Images})
			}
			report, err := verify.Images(cmd.Context(), subjects, options)
			if err != nil {
				return err
			}
			if err := report.Write(cmd.OutOrStdout(), format); err != nil {
				return err
			}
			return verdict(report)
		},
	}
	flags := command.Flags()
	flags.BoolVar(&options.Static, "static", false, "leave out the masked launches, so that no engine is needed")
	flags.BoolVar(&options.Strict, "strict", false, "fail on warnings")
	flags.StringVar(&format, "format", "text", "the report's `FORMAT`: text, json, junit or sarif")
	flags.StringVar(&policyPath, "policy", "", "require exactly the policy in `FILE`")
	flags.StringSliceVar(&gates, "gate", nil, "also trust the gate layer with this `DIGEST`; may be repeated")
	flags.StringVar(&platform, "platform", "", "check only this `OS/ARCH` of a multi-platform image")
	flags.StringVar(&options.Engine, "engine", "", "launch on `ENGINE`: runc, podman or docker (default: the first that works)")
	addSignedByFlag(command)
	return command
}

// verdict turns a report into the command's exit code.
func verdict(report *verify.Report) error {
	switch {
	case report.Err() == nil:
		return nil
	case report.Status == verify.Fail:
		return checkFailed
	default:
		return couldNotCheck
	}
}

// printRejection prints a *verify.Rejection's report to out, then the message, and returns the exit
// code. Any other error comes back as it is.
func printRejection(cmd *cobra.Command, err error, out io.Writer, message string) error {
	rejection, rejected := errors.AsType[*verify.Rejection](err)
	if !rejected {
		return err
	}
	err = rejection.Report.Write(out, "text")
	cmd.PrintErrln("imgtool:", message)
	return errors.Join(verdict(rejection.Report), err)
}

func parseGates(texts []string) ([]v1.Hash, error) {
	gates := make([]v1.Hash, len(texts))
	for i, text := range texts {
		var err error
		if gates[i], err = v1.NewHash(text); err != nil {
			return nil, fmt.Errorf("--gate %q is not a digest; write sha256: and 64 hex digits, as imgtool layer prints it", text)
		}
	}
	return gates, nil
}

// policyFlag loads --policy, and returns nil without the flag. An empty name is an error, because
// an unset variable in a CI script must not drop the policy.
func policyFlag(cmd *cobra.Command, path string) (*policyfile.File, error) {
	switch {
	case !cmd.Flags().Changed("policy"):
		return nil, nil //nolint:nilnil // no policy was asked for
	case path == "":
		return nil, errors.New("--policy needs a file's name")
	}
	return policyfile.Load(path)
}
