// Package engine runs an image on runc, Podman or Docker, and leaves nothing behind but a bounded
// cache of images.
//
//	eng, err := engine.Open(ctx, "")
//	prepared, err := eng.Prepare(ctx, img)
//	defer prepared.Close()
//	code, err := prepared.Run(ctx, engine.Launch{Command: []string{"git", "status"}})
//
// To run runc in namespaces of its own, the package starts the current executable again and takes
// that process over before main runs.
package engine

import (
	"context"
	"errors"
	"fmt"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// Engine runs containers.
type Engine interface {
	// Name is runc, podman, docker or kubernetes.
	Name() string
	// Version is the engine's own version, such as 1.1.5.
	Version(ctx context.Context) (string, error)
	// Prepare unpacks or loads an image, checking both digests of each layer that it reads.
	Prepare(ctx context.Context, img v1.Image) (Prepared, error)
}

// Prepared is an image that an engine can launch, any number of times and concurrently.
type Prepared interface {
	// Run launches a container and returns its exit code, which is 128+N after signal N. An error
	// means that the engine failed, the first program could not be started, or ctx ended, which
	// kills the container. In every case the container is gone when Run returns.
	Run(ctx context.Context, launch Launch) (int, error)
	// Close releases the image. It works after the context of Prepare has ended.
	Close() error
}

// ErrUnavailable means that the engine is not installed or can't be used here.
var ErrUnavailable = errors.New("no usable container engine")

// Open returns the engine of that name. With no name it returns the first that is usable of runc,
// Podman and Docker.
func Open(ctx context.Context, name string) (Engine, error) {
	var reasons []string
	for _, candidate := range []struct {
		name string
		open func(context.Context) (Engine, error)
	}{{"runc", openRunc}, {"podman", openPodman}, {"docker", openDocker}} {
		if name != "" && name != candidate.name {
			continue
		}
		eng, err := candidate.open(ctx)
		if err == nil {
			return eng, nil
		}
		reasons = append(reasons, candidate.name+": "+err.Error())
	}
	if name == "kubernetes" {
		return nil, errors.New("only run and prove work on Kubernetes; choose runc, podman or docker")
	}
	if reasons == nil {
		return nil, fmt.Errorf("unknown engine %q; choose runc, podman or docker, or for run and prove kubernetes", name)
	}
	return nil, fmt.Errorf("%w (%s)", ErrUnavailable, strings.Join(reasons, "; "))
}
