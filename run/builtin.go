package run

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/term"

	"github.com/imgtool/imgtool/images"
	"github.com/imgtool/imgtool/images/store"
	"github.com/imgtool/imgtool/internal/agents"
	"github.com/imgtool/imgtool/internal/cache"
	"github.com/imgtool/imgtool/verify"
)

// builtIn reports whether an IMAGE argument names a built-in image, and returns that image's agent
// if it has one. A path of the same name wins.
func builtIn(name string) (agent string, isBuiltIn bool) {
	if _, err := os.Lstat(name); err == nil {
		return "", false
	}
	if slices.Contains(agents.Names(), name) {
		return name, true
	}
	return "", slices.Contains(builtInNames(), name)
}

func builtInNames() []string { return append(agents.Names(), "sandbox", "seat") }

// builtInHint ends the error for an image that can't be opened, if a built-in one may be meant.
func builtInHint(name string) string {
	switch {
	case slices.Contains(builtInNames(), name):
		return "; that path hides the built-in image, so run imgtool from another folder"
	case !strings.ContainsAny(name, "/:."):
		return "; the built-in images are " + strings.Join(builtInNames(), ", ")
	}
	return ""
}

// builtInImage returns the location of a built-in image, which it builds unless the cache holds all
// of it. The folder's name has the executable's fingerprint, which covers the specs inside it.
func builtInImage(ctx context.Context, name string, progress io.Writer) (location string, err error) {
	self, err := cache.Fingerprint()
	if err != nil {
		return "", err
	}
	folder, err := cache.Path("images", name+"-"+self)
	if err != nil {
		return "", err
	}
	if !isComplete(ctx, folder) {
		if progress == nil {
			progress = io.Discard
		}
		if err := buildOnce(ctx, name, folder, progress); err != nil {
			return "", fmt.Errorf("running imgtool build %s: %w", name, err)
		}
	}
	return "oci:" + folder, nil
}

// isComplete reports whether a layout has every blob of its image, at full length. It reads no layer.
func isComplete(ctx context.Context, folder string) bool {
	source, err := store.Open(ctx, "oci:"+folder, store.Options{})
	if err != nil {
		return false
	}
	defer source.Close()
	manifest, err := source.Images[0].Manifest()
	if err != nil {
		return false
	}
	for _, layer := range manifest.Layers {
		info, err := os.Stat(filepath.Join(folder, "blobs", layer.Digest.Algorithm, layer.Digest.Hex))
		if err != nil || info.Size() != layer.Size {
			return false
		}
	}
	return true
}

// buildOnce builds an image unless another run does so meanwhile, and replaces its earlier builds.
func buildOnce(ctx context.Context, name, folder string, progress io.Writer) error {
	parent := filepath.Dir(folder)
	if err := os.MkdirAll(parent, 0o700); err != nil {
		return err
	}
	lock := flock.New(filepath.Join(parent, name+".lock"))
	defer lock.Close()
	if locked, _ := lock.TryLock(); !locked {
		fmt.Fprintf(progress, "imgtool: waiting for another run to build the %s image\n", name)
	}
	if _, err := lock.TryLockContext(ctx, 100*time.Millisecond); err != nil {
		return err
	}
	if isComplete(ctx, folder) {
		return nil
	}
	fmt.Fprintf(progress, "imgtool: building the %s image, which can take a few minutes; later runs reuse it\n", name)
	image, err := build(ctx, name, progress)
	if err != nil {
		return err
	}
	entries, err := os.ReadDir(parent)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), name+"-") {
			err = cmp.Or(err, os.RemoveAll(filepath.Join(parent, entry.Name())))
		}
	}
	// With the folder in place, a colon in its path can't be taken for the start of a tag.
	if err := cmp.Or(err, os.Mkdir(folder, 0o700)); err != nil {
		return err
	}
	return image.Save(ctx, "oci:"+folder, nil)
}

// build builds a spec as imgtool build does. Anywhere but on a terminal, it shows BuildKit's
// thousands of lines only if it fails.
func build(ctx context.Context, name string, progress io.Writer) (image images.Image, err error) {
	display := progress
	if file, ok := progress.(*os.File); !ok || !term.IsTerminal(int(file.Fd())) {
		log := &buildLog{}
		display = log
		defer func() {
			if err != nil && ctx.Err() == nil {
				_, _ = log.text.WriteTo(progress)
			}
		}()
	}
	buildKit := images.BuildKit{Address: os.Getenv("BUILDKIT_HOST")}
	plan, err := images.NewPlan([]string{name}, images.Options{BuildKit: buildKit, Progress: display})
	if err != nil {
		return image, err
	}
	reader := verify.NewReader()
	reader.Notes = cache.Listings
	built, err := plan.Build(ctx, reader, func(ctx context.Context, built []images.Image) error {
		subject := verify.Subject{Name: name, Origin: images.Origin, Images: built[0].Platforms}
		report, err := verify.Images(ctx, []verify.Subject{subject}, verify.Options{Static: true, Reader: reader})
		if err != nil {
			return err
		}
		return report.Err()
	})
	if err != nil {
		return image, err
	}
	return built[0], nil
}

// buildLog collects what a build's goroutines write.
type buildLog struct {
	mutex sync.Mutex
	text  bytes.Buffer
}

func (l *buildLog) Write(data []byte) (int, error) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return l.text.Write(data)
}
