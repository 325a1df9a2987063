package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/imgtool/imgtool/images/internal/tempfile"
	"github.com/imgtool/imgtool/shim/oneline"
)

// clients names the program that saves and loads the images of each engine's transport. It knows the
// user's contexts, TLS settings and ssh hosts, or their storage and its user namespace.
var clients = map[transport]string{daemon: "docker", containersStorage: "podman"}

func openEngine(ctx context.Context, loc location) (*contents, error) {
	reference := loc.reference
	// Given a name with no tag, docker save writes every tag of it.
	if tag, err := name.NewTag(reference); err == nil && loc.transport == daemon && !strings.HasSuffix(reference, ":"+tag.TagStr()) {
		reference += ":" + tag.TagStr()
	}
	file, err := tempfile.Unlinked()
	if err != nil {
		return nil, err
	}
	if err := runClient(ctx, loc, nil, file, "save", reference); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	archive, err := listTar(file)
	if err != nil {
		return nil, err
	}
	found, err := archiveContents(archive, "")
	if err == nil {
		found.referrers = nil // the archive may be an OCI layout, but the engine put no signature in it
	}
	return found, err
}

// saveEngine hands the engine a whole archive, so that a blob that fails to read leaves nothing loaded.
func saveEngine(ctx context.Context, loc location, image v1.Image, progress *meter) error {
	file, err := tempfile.Unlinked()
	if err != nil {
		return err
	}
	defer file.Close()
	if err := writeDockerArchive(file, loc.reference, image, progress); err != nil {
		return err
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return err
	}
	return runClient(ctx, loc, file, io.Discard, "load", "--quiet")
}

func runClient(ctx context.Context, loc location, stdin io.Reader, stdout io.Writer, args ...string) error {
	program := clients[loc.transport]
	var stderr strings.Builder
	command := exec.CommandContext(ctx, program, args...)
	command.Stdin, command.Stdout, command.Stderr = stdin, stdout, &stderr
	switch err := command.Run(); {
	case errors.Is(err, exec.ErrNotFound):
		return fmt.Errorf("%s is not on PATH; install it, or use docker-archive:FILE", program)
	case err != nil:
		return fmt.Errorf("%s %s: %s (%w)", program, args[0], oneline.Text(strings.TrimSpace(stderr.String())), err)
	}
	return nil
}
