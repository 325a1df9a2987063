package images

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"

	"github.com/imgtool/imgtool/images/internal/base"
	"github.com/imgtool/imgtool/images/internal/dpkg"
	"github.com/imgtool/imgtool/internal/cache"
	"github.com/imgtool/imgtool/layers"
	"github.com/imgtool/imgtool/layers/harden"
	"github.com/imgtool/imgtool/layers/tree"
	"github.com/imgtool/imgtool/shim/policyfile"
)

// gatedTarget is a target whose body gets the gate and becomes an image.
type gatedTarget struct {
	*target
	gate  v1.Layer
	image v1.Image
	// notes are for the user. The two kinds differ in that the cache keeps harden's.
	notes, hardenNotes []string
	// key is the cache key of image, and covers all that it depends on.
	key string
	// checked means that an earlier run built and verified the same image.
	checked bool
	// warnings are those of that run's check.
	warnings []string
}

// checkedImage is what the cache keeps under a gatedTarget's key.
type checkedImage struct {
	Digest          v1.Hash
	Notes, Warnings []string
}

// readAhead lists the layers that the image is likely to have, while BuildKit works: those of the
// last image of its name, or else the gate's. It starts late, since a cached build needs none.
func (b *builder) readAhead(ctx context.Context, t *gatedTarget) *time.Timer {
	return time.AfterFunc(150*time.Millisecond, func() {
		var last v1.Hash
		b.cache.Recall(t.lastKey(), &last)
		likely, err := b.cache.Image(last)
		if err != nil {
			likely, err = mutate.AppendLayers(base.Empty(), t.gate)
		}
		if err == nil {
			_, _ = b.read(ctx, t, likely) // what matters is read again
		}
	})
}

// lastKey is the cache key of the digest of the last image that was built under the target's name.
func (t *gatedTarget) lastKey() string { return fmt.Sprintln("last", t.name, t.platform) }

func (b *builder) addGate(ctx context.Context, t *gatedTarget, body v1.Image) (err error) {
	chown := slices.Clone(b.options.Dockerfile.Chown)
	options := harden.Options{Policy: b.policy, User: b.options.Dockerfile.User, Chown: &chown, Origin: Origin}
	switch {
	case t.spec != nil:
		options.Policy, options.User = &t.spec.Policy, t.spec.User
	case t.container != nil:
		chown = append(chown, t.container.Workspace())
		if body, err = t.configure(body); err != nil {
			return err
		}
	}
	if b.options.SBOM && t.spec == nil {
		if err := b.readPackages(ctx, t, body); err != nil {
			return err
		}
	}
	if t.key, err = t.cacheKey(body, options); err != nil {
		return err
	}
	var known checkedImage
	if !b.refresh && b.cache.Recall(t.key, &known) {
		if t.image, err = b.cache.Image(known.Digest); err == nil {
			t.checked, t.hardenNotes, t.warnings = true, known.Notes, known.Warnings
			return nil
		}
	}
	gated, err := b.harden(ctx, t, body, options)
	if err != nil {
		return err
	}
	t.image = gated.Image
	if t.spec == nil { // a spec asks for what harden does to it
		t.hardenNotes = gated.Notes
	}
	return nil
}

// configure gives a body the dev container's settings.
func (t *gatedTarget) configure(body v1.Image) (v1.Image, error) {
	file, err := body.ConfigFile()
	if err != nil {
		return nil, err
	}
	config, notes, err := t.container.Configure(file.Config)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", t.path, err)
	}
	t.notes = append(t.notes, notes...)
	return layers.WithConfig(body, config)
}

func (b *builder) harden(ctx context.Context, t *gatedTarget, body v1.Image, options harden.Options) (*harden.Result, error) {
	files, err := b.read(ctx, t, body)
	if err != nil {
		return nil, err
	}
	if _, err := files.User(ctx, options.User); t.spec != nil && errors.Is(err, tree.ErrUnknownUser) {
		return nil, t.spec.UserErrorf("the image has no user %q; add one in a run step with useradd, or write a number", t.spec.User)
	}
	gated, err := harden.Image(ctx, b.reader, body, options)
	if err == nil && t.container != nil && options.Policy == nil {
		// Only now is it known which policy the image keeps.
		if t.container.AllowWorkspace(&gated.Policy) {
			options.Policy = &policyfile.File{Policy: gated.Policy, NamesUser: true}
			if gated, err = harden.Image(ctx, b.reader, body, options); err == nil {
				gated.Notes = append(gated.Notes, "the policy now lets destructive git commands work in "+t.container.Workspace())
			}
		}
	}
	if err != nil {
		return nil, fmt.Errorf("adding the gate to %s: %w", t.name, err)
	}
	return gated, nil
}

func (b *builder) read(ctx context.Context, t *gatedTarget, body v1.Image) (*tree.Tree, error) {
	files, err := b.reader.ReadWithNotes(ctx, body, Origin, cache.Listings)
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w; remove the build cache, %s, and run the command again", t.name, err, b.cache.Dir())
	}
	return files, nil
}

// readPackages lists the Debian packages of a body that no spec made.
func (b *builder) readPackages(ctx context.Context, t *gatedTarget, body v1.Image) error {
	files, err := b.read(ctx, t, body)
	if err != nil {
		return err
	}
	status, err := files.Text(ctx, dpkg.StatusFile)
	if err != nil {
		return err
	}
	release, err := files.Text(ctx, osRelease)
	if t.packages, t.release = dpkg.Installed([]byte(status)), []byte(release); len(t.packages) == 0 {
		t.notes = append(t.notes, "the SBOM lists none of the image's own packages, since it has no dpkg database")
	}
	return err
}

// cacheKey returns the cache key of a gated image. It includes the executable, whose code adds the
// gate and checks the result.
func (t *gatedTarget) cacheKey(body v1.Image, options harden.Options) (string, error) {
	bodyDigest, err := body.Digest()
	if err != nil {
		return "", err
	}
	gateID, err := t.gate.DiffID()
	if err != nil {
		return "", err
	}
	self, err := cache.Fingerprint()
	if err != nil {
		return "", err
	}
	key := fmt.Sprintf("checked %s %s %s %q %q %t\n", bodyDigest, gateID, self, options.User, *options.Chown, t.container != nil)
	if p := options.Policy; p != nil {
		key += fmt.Sprintln(string(p.Encode()), p.NamesRealGit, p.NamesUser)
	}
	return key, nil
}
