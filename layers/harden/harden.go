// Package harden turns any image into a gated one. It finds the real git, chooses the user, adds
// what the image lacks in one small layer, and injects the gate. It runs nothing from the image.
package harden

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/imgtool/imgtool/layers"
	"github.com/imgtool/imgtool/layers/internal/rawconfig"
	"github.com/imgtool/imgtool/layers/tree"
	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/measure"
	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/shim/policyfile"
)

// Options adjusts Image.
type Options struct {
	// Policy is the one to bake in. Without it the image keeps its own, or gets the default.
	Policy *policyfile.File
	// User is the USER[:GROUP] to run as. Without it that is the policy's launch.user, then the
	// image's own user unless that is root, then 1000.
	User string
	// Chown, if set, lists more folders to give to the user, with all that is in them. It is a pointer so
	// that Options stays comparable.
	Chown *[]string
	// Origin names the place that holds the image's blobs, as tree.Reader.Read takes it.
	Origin string
}

// Result is a gated image. It has not been verified.
type Result struct {
	Image v1.Image
	// Policy is the image's, with git.real and launch.user filled in.
	Policy policy.Policy
	// Notes say what was changed beyond adding the gate. They quote the image, so print them with
	// oneline.Text.
	Notes []string
}

// job is the hardening of one image.
type job struct {
	tree   *tree.Tree
	config v1.Config
	policy policyfile.File
	// ownPolicy is set if the policy is the one that the image had.
	ownPolicy bool
	user      tree.User
	// configUser is how the config names that user.
	configUser string
	patch      patch
	notes      []string
}

// Image returns the image with the gate on top, and its own layers as they are. An image that it
// returned comes back unchanged. The error for a platform with no gate is layers.ErrArchitecture.
func Image(ctx context.Context, reader *tree.Reader, image v1.Image, options Options) (*Result, error) {
	file, err := image.ConfigFile()
	if err != nil {
		return nil, fmt.Errorf("reading config: %w", err)
	}
	if file.OS != "linux" {
		return nil, fmt.Errorf("the image is for %q, not for Linux: %w", file.OS, layers.ErrArchitecture)
	}
	gateLayer, err := layers.Gate(ctx, file.Architecture)
	if err != nil {
		return nil, err
	}
	files, err := reader.Read(ctx, image, options.Origin)
	if err != nil {
		return nil, err
	}
	j := &job{tree: files, config: *file.Config.DeepCopy(), patch: patch{tree: files, entries: map[string]layers.Entry{}}}
	if err := j.prepare(ctx, options); err != nil {
		return nil, err
	}
	gated, err := j.assemble(image, gateLayer)
	if err != nil {
		return nil, err
	}
	// What a script does to PATH shows only with the gate's script and the user's home in place.
	if files, err = reader.Read(ctx, gated, options.Origin); err != nil {
		return nil, err
	}
	user, err := files.User(ctx, j.user.String())
	if err != nil {
		return nil, err
	}
	fixed, err := j.fixScripts(ctx, files, user.Home)
	if err == nil && (j.mendEntrypoint(ctx, files, user.Home) || fixed) {
		gated, err = j.assemble(image, gateLayer)
	}
	if err != nil {
		return nil, err
	}
	return &Result{Image: gated, Policy: j.policy.Policy, Notes: j.notes}, nil
}

func (j *job) assemble(original v1.Image, gateLayer v1.Layer) (v1.Image, error) {
	image, err := j.patch.appendTo(original)
	if err != nil {
		return nil, err
	}
	if image, err = mutate.Config(image, j.config); err != nil {
		return nil, err
	}
	if image, err = layers.Inject(image, gateLayer, j.policy.Policy); err != nil {
		return nil, err
	}
	file, err := image.ConfigFile()
	if err != nil {
		return nil, err
	}
	file.Config.User = j.configUser
	if image, err = mutate.Config(image, file.Config); err != nil {
		return nil, err
	}
	return rawconfig.Keep(original, image)
}

func (j *job) prepare(ctx context.Context, options Options) error {
	if err := j.choosePolicy(ctx, options.Policy); err != nil {
		return err
	}
	changed, err := j.chooseUser(ctx, options.User)
	if err != nil {
		return err
	}
	if err := j.chooseGit(); err != nil {
		return err
	}
	j.prepareGateFolders()
	if changed {
		if err := j.ensureAccount(ctx); err != nil {
			return err
		}
		if err := j.giveDeclaredFolders(ctx); err != nil {
			return err
		}
	}
	for _, folder := range *cmp.Or(options.Chown, new([]string)) {
		if !path.IsAbs(folder) {
			return fmt.Errorf("--chown needs an absolute path in the image, not %q", folder)
		}
		if err := j.give(ctx, "folder", folder); err != nil {
			return err
		}
	}
	for _, workspace := range j.policy.Git.Workspaces {
		j.ensureWritable("workspace", workspace)
	}
	j.chooseProject(options.Policy == nil && !j.ownPolicy)
	j.moveCaches()
	j.reportUnwritable(changed)
	return j.keepGateFirstAtLogin(ctx)
}

func (j *job) choosePolicy(ctx context.Context, given *policyfile.File) error {
	if given != nil {
		j.policy = *given
		return nil
	}
	label := j.config.Labels[layers.LabelPolicy]
	text, err := j.tree.Text(ctx, gate.PolicyFile)
	switch {
	case err != nil && !errors.Is(err, tree.ErrUnreadable):
		return err
	case err == nil && text == "" && label == "":
		j.policy.Policy = policy.Default()
		return nil
	case measure.Policy([]byte(text)) != label:
		// To keep it would put a fresh label on a tampered policy, and the default may be looser.
		return fmt.Errorf("the image's %s doesn't match its label; name the policy that it should have with --policy FILE", gate.PolicyFile)
	}
	j.ownPolicy = true
	if j.policy.Policy, err = policy.Parse([]byte(text)); err != nil {
		return fmt.Errorf("the image's %s: %w; name a policy with --policy FILE", gate.PolicyFile, err)
	}
	return nil
}

func (j *job) note(format string, args ...any) {
	j.notes = append(j.notes, fmt.Sprintf(format, args...))
}

func (j *job) setEnv(name, value string) {
	j.config.Env = slices.DeleteFunc(j.config.Env, func(entry string) bool { return strings.HasPrefix(entry, name+"=") })
	j.config.Env = append(j.config.Env, name+"="+value)
}

// env returns a variable's last value, as engines do.
func (j *job) env(name string) (value string) {
	for _, entry := range j.config.Env {
		if rest, ok := strings.CutPrefix(entry, name+"="); ok {
			value = rest
		}
	}
	return value
}
