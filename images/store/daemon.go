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

func openDaemon(ctx context.Context, reference string) (*contents, error) {
	// Given a name with no tag, docker save writes every tag of it.
	if tag, err := name.NewTag(reference); err == nil && !strings.HasSuffix(reference, ":"+tag.TagStr()) {
		reference += ":" + tag.TagStr()
	}
	file, err := tempfile.Unlinked()
	if err != nil {
		return nil, err
	}
	if err := docker(ctx, nil, file, "save", reference); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	archive, err := listTar(file)
	if err != nil {
		return nil, err
	}
	return archiveContents(archive, "")
}

// saveDaemon hands Docker a whole archive, so that a blob that fails to read leaves nothing loaded.
func saveDaemon(ctx context.Context, reference string, image v1.Image, progress *meter) error {
	file, err := tempfile.Unlinked()
	if err != nil {
		return err
	}
	defer file.Close()
	if err := writeDockerArchive(file, reference, image, progress); err != nil {
		return err
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil {
		return err
	}
	return docker(ctx, file, io.Discard, "load", "--quiet")
}

// docker runs the client, which knows the user's contexts, TLS settings and ssh hosts.
func docker(ctx context.Context, stdin io.Reader, stdout io.Writer, args ...string) error {
	var stderr strings.Builder
	command := exec.CommandContext(ctx, "docker", args...)
	command.Stdin, command.Stdout, command.Stderr = stdin, stdout, &stderr
	switch err := command.Run(); {
	case errors.Is(err, exec.ErrNotFound):
		return errors.New("docker is not on PATH; install Docker's client, or use docker-archive:FILE")
	case err != nil:
		return fmt.Errorf("docker %s: %s (%w)", args[0], oneline.Text(strings.TrimSpace(stderr.String())), err)
	}
	return nil
}
