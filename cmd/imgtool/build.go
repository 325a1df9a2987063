package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/atomicwriter"
	"github.com/spf13/cobra"

	"github.com/imgtool/imgtool/images"
	"github.com/imgtool/imgtool/images/store"
	"github.com/imgtool/imgtool/internal/signing"
	"github.com/imgtool/imgtool/layers/tree"
	"github.com/imgtool/imgtool/shim/oneline"
	"github.com/imgtool/imgtool/verify"
)

// namePlaceholder stands for an image's name in --to and --sbom.
const namePlaceholder = "{name}"

// besideImages is the value of a bare --sbom.
const besideImages = "DIR/" + namePlaceholder + ".spdx.json"

type buildFlags struct {
	images.Options
	out, to, sbom string
	// key is nil without --key.
	key *signing.PrivateKey
}

func buildCommand() *cobra.Command {
	var flags buildFlags
	cmd := &cobra.Command{
		Use:   "build [NAME | SPEC.yaml | Dockerfile | devcontainer.json]...",
		Short: "Build images that hold the gate",
		Long: `Build images with BuildKit, put the gate on them, check them as verify --static does, and save them.

With no argument it builds the built-in sandbox and seat, to out/sandbox and out/seat.
The other built-in specs are claude and codex. It prints each image's place and digest.

A Dockerfile's context is its folder; name another as docker build does, with -f FILE FOLDER.
The image of a Dockerfile or a dev container gets the gate as imgtool harden adds it.`,
		Example: `  imgtool build
  imgtool build my.yaml --locked --sbom
  imgtool build Dockerfile --target dev --build-arg VERSION=3
  imgtool build .devcontainer/devcontainer.json
  imgtool build --platform linux/amd64,linux/arm64 --to docker://registry.example.com/team/{name}:1`,
		ValidArgsFunction: completeSpecs,
		RunE:              flags.run,
	}
	addSolveFlags(cmd, &flags.Options)
	addDockerfileFlags(cmd, &flags.Options)
	f := cmd.Flags()
	f.StringVar(&flags.out, "out", "out", "write each image as the OCI layout `DIR`/NAME")
	f.StringVar(&flags.to, "to", "", "save to this `IMAGE` instead; "+namePlaceholder+" in it stands for each image's name")
	f.StringVar(&flags.sbom, "sbom", "", "write an SPDX document, beside the image or to `FILE`")
	f.Lookup("sbom").NoOptDefVal = besideImages
	f.String("key", "", "sign each image with the private key in `FILE`, and attach its SBOM and provenance")
	f.BoolVar(&flags.Locked, "locked", false, "build exactly the base and the packages that imgtool lock recorded")
	f.BoolVar(&flags.Refresh, "refresh", false, "use no cache, and so take the newest packages")
	f.StringArrayVar(&flags.CacheFrom, "cache-from", nil, "take steps from the cache at this registry `REFERENCE`")
	f.StringArrayVar(&flags.CacheTo, "cache-to", nil, "write every step to the cache at this registry `REFERENCE`")
	return cmd
}

func (f *buildFlags) run(cmd *cobra.Command, specs []string) (err error) {
	if f.key, err = loadKeyFlag(cmd, "key", signing.LoadPrivate); err != nil {
		return err
	}
	f.SBOM = f.sbom != "" || f.key != nil
	if f.sbom == besideImages {
		f.sbom = filepath.Join(f.out, namePlaceholder+".spdx.json")
		if len(specs) > 0 && isSBOMName(specs[len(specs)-1]) {
			return fmt.Errorf("--sbom takes its file after an equals sign; write --sbom=%s", specs[len(specs)-1])
		}
	}
	plan, err := newPlan(cmd, specs, f.Options)
	if err != nil {
		return err
	}
	if err := f.checkOutputs(cmd, plan); err != nil {
		return err
	}
	plan.Exclude(f.outputs(plan)...)
	plan.Exclude(cmd.Flag("key").Value.String()) // or COPY . would publish the private key
	reader := verify.NewReader()
	built, err := plan.Build(cmd.Context(), reader, func(ctx context.Context, built []images.Image) error {
		return checkBuilt(ctx, cmd, reader, built)
	})
	if err != nil {
		return err
	}
	for _, image := range built {
		for _, warning := range slices.Compact(slices.Sorted(slices.Values(image.Warnings))) {
			cmd.PrintErrln("imgtool: warning:", oneline.Text(image.Name+": "+warning))
		}
		if err := f.save(cmd, image); err != nil {
			return err
		}
	}
	return nil
}

// isSBOMName tells whether an argument names a JSON file that is nothing to build.
func isSBOMName(arg string) bool {
	return strings.HasSuffix(arg, ".json") && !strings.HasSuffix(arg, "devcontainer.json")
}

func (f *buildFlags) checkOutputs(cmd *cobra.Command, plan *images.Plan) error {
	if cmd.Flags().Changed("out") && f.to != "" {
		return errors.New("--out and --to both say where the images go; give one")
	}
	if cmd.Flags().Changed("to") && f.to == "" || f.out == "" {
		return errors.New("the place to save to is empty; give --out a folder, or --to an image")
	}
	names := plan.Names()
	for _, flag := range [][2]string{{"--to", f.to}, {"--sbom", f.sbom}} {
		if len(names) > 1 && flag[1] != "" && !strings.Contains(flag[1], namePlaceholder) {
			return fmt.Errorf("%s names one place for %s; build one image, or put %s in it", flag[0], strings.Join(names, " and "), namePlaceholder)
		}
	}
	check := store.CheckDestination
	if f.key != nil {
		check = store.CheckSignedDestination
	}
	for _, name := range names {
		if err := check(f.destination(name), plan.Platforms()); err != nil {
			return err
		}
	}
	return nil
}

// outputs lists the paths that this build writes, and the images and SBOMs that others left in --out.
func (f *buildFlags) outputs(plan *images.Plan) (paths []string) {
	for _, name := range plan.Names() {
		paths = append(paths, store.Path(f.destination(name)), strings.ReplaceAll(f.sbom, namePlaceholder, name))
	}
	layouts, _ := fs.Glob(os.DirFS(f.out), "*/oci-layout") // only a bad pattern is an error
	for _, marker := range layouts {
		layout := filepath.Join(f.out, filepath.Dir(marker))
		paths = append(paths, layout, layout+".spdx.json")
	}
	return paths
}

func (f *buildFlags) destination(name string) string {
	if f.to != "" {
		return strings.ReplaceAll(f.to, namePlaceholder, name)
	}
	return "oci:" + filepath.Join(f.out, name)
}

// checkBuilt verifies images statically, and prints the report only if they fail. Of the warnings it
// keeps those about secrets.
func checkBuilt(ctx context.Context, cmd *cobra.Command, reader *tree.Reader, built []images.Image) error {
	var subjects []verify.Subject
	for _, image := range built {
		subjects = append(subjects, verify.Subject{Name: image.Name, Origin: images.Origin, Images: image.Platforms})
	}
	report, err := verify.Images(ctx, subjects, verify.Options{Static: true, Reader: reader})
	if err != nil {
		return err
	}
	for i := range built {
		built[i].Warnings = secretsIn(report, built[i].Name)
	}
	return printRejection(cmd, report.Err(), cmd.OutOrStdout(), "nothing was saved; change the spec or Dockerfile so that the checks above hold")
}

func secretsIn(report *verify.Report, name string) (warnings []string) {
	for _, image := range report.Images {
		for _, result := range image.Checks {
			if image.Name == name && result.Status == verify.Warn && (result.Name == "secrets" || result.Name == "credentials") {
				warnings = append(warnings, result.Reason+"; "+result.Remedy)
			}
		}
	}
	return warnings
}

func (f *buildFlags) save(cmd *cobra.Command, image images.Image) error {
	destination := f.destination(image.Name)
	var err error
	if f.key != nil {
		err = image.SaveSigned(cmd.Context(), destination, f.key, moduleVersion(), cmd.ErrOrStderr())
	} else {
		err = image.Save(cmd.Context(), destination, cmd.ErrOrStderr())
	}
	if err != nil {
		return err
	}
	for _, img := range image.Platforms {
		digest, err := img.Digest()
		if err != nil {
			return err
		}
		config, err := img.ConfigFile()
		if err != nil {
			return err
		}
		fmt.Fprintln(cmd.OutOrStdout(), oneline.Text(strings.TrimPrefix(destination, "oci:")), config.Platform(), digest)
	}
	if f.sbom == "" {
		return nil
	}
	path := strings.ReplaceAll(f.sbom, namePlaceholder, image.Name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return fmt.Errorf("writing the SBOM: %w", err)
	}
	if err := atomicwriter.WriteFile(path, image.SBOM, 0o644); err != nil {
		return fmt.Errorf("writing the SBOM: %w", err)
	}
	return nil
}
