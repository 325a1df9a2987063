package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	httptransport "github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/imgtool/imgtool/shim/oneline"
)

func registryOptions(ctx context.Context) []remote.Option {
	client := http.DefaultTransport.(*http.Transport).Clone()
	client.ResponseHeaderTimeout = 5 * time.Minute // a registry may hash a large upload before it answers
	return []remote.Option{
		remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain),
		remote.WithTransport(client), remote.WithUserAgent("imgtool"),
	}
}

func openRegistry(ctx context.Context, reference string) (*contents, error) {
	ref, err := name.ParseReference(reference)
	if err != nil {
		return nil, err
	}
	puller, err := remote.NewPuller(registryOptions(ctx)...)
	if err != nil {
		return nil, err
	}
	root, err := puller.Get(ctx, ref)
	if err != nil {
		return nil, describeRegistry(ref, err)
	}
	fetch := func(entry v1.Descriptor) (io.ReadCloser, error) {
		// By digest from the image's own repository only: a descriptor's URLs are never followed.
		byDigest := ref.Context().Digest(entry.Digest.String())
		if entry.Digest == root.Digest {
			return io.NopCloser(bytes.NewReader(root.Manifest)), nil
		}
		if entry.MediaType.IsImage() || entry.MediaType.IsIndex() {
			manifest, err := puller.Get(ctx, byDigest)
			if err != nil {
				return nil, err
			}
			return io.NopCloser(bytes.NewReader(manifest.Manifest)), nil
		}
		layer, err := puller.Layer(ctx, byDigest)
		if err != nil {
			return nil, err
		}
		return layer.Compressed()
	}
	return &contents{
		roots: []v1.Descriptor{root.Descriptor}, origin: ref, release: func() error { return nil },
		open: func(entry v1.Descriptor) (io.ReadCloser, error) {
			stream, err := fetch(entry)
			if statusOf(err) == http.StatusNotFound {
				return nil, errMissing(entry.Digest.String())
			}
			if err != nil {
				return nil, describeRegistry(ref, err)
			}
			return download{stream, ref, entry}, nil
		},
	}, nil
}

// download is a blob's stream, whose errors distinguish a damaged blob from a broken connection.
type download struct {
	io.ReadCloser
	ref   name.Reference
	entry v1.Descriptor
}

func (d download) Read(p []byte) (int, error) {
	n, err := d.ReadCloser.Read(p)
	switch {
	case err == nil, err == io.EOF: // only the bare value ends a stream
		return n, err
	case strings.Contains(err.Error(), "error verifying"): // the library's type for this is internal
		return n, errMismatch(d.entry)
	}
	return n, describeRegistry(d.ref, err)
}

func saveRegistry(ctx context.Context, reference string, images []v1.Image, progress *meter) error {
	ref, err := name.ParseReference(reference)
	if err != nil {
		return err
	}
	var top remote.Taggable = images[0]
	if len(images) > 1 {
		if top, err = indexOf(images); err != nil {
			return err
		}
	}
	updates, reported := make(chan v1.Update, 64), make(chan struct{})
	go func() {
		defer close(reported)
		var complete int64
		for update := range updates {
			progress.advance(max(update.Complete-complete, 0))
			complete = max(complete, update.Complete)
		}
	}()
	pusher, err := remote.NewPusher(append(registryOptions(ctx), remote.WithProgress(updates))...)
	if err == nil {
		err = pusher.Push(ctx, ref, top)
	}
	if err != nil {
		// An upload that was cut off may still report, so the channel stays open.
		return describeRegistry(ref, err)
	}
	close(updates)
	<-reported
	return nil
}

func statusOf(err error) int {
	if refusal, ok := errors.AsType[*httptransport.Error](err); ok {
		return refusal.StatusCode
	}
	return 0
}

// registryError is a failure to reach an image, which says nothing about the image. It hides its
// cause from errors.Is, or a dropped connection would pass for a layer that is cut short.
type registryError string

func (e registryError) Error() string { return string(e) }

func describeRegistry(ref name.Reference, err error) error {
	if described, ok := errors.AsType[registryError](err); ok {
		return described
	}
	host := ref.Context().RegistryStr()
	_, network := errors.AsType[*net.OpError](err)
	var text string
	switch status := statusOf(err); {
	case errors.Is(err, ErrCorrupt), errors.Is(err, context.Canceled):
		return err
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		text = fmt.Sprintf("%s refused the credentials, or has none for this repository (HTTP %d); run docker login %s", host, status, host)
	case status == http.StatusNotFound:
		text = fmt.Sprintf("%s has no %s; check the name and tag", host, ref)
	case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, io.EOF):
		text = host + " dropped the connection; try again"
	case network:
		text = fmt.Sprintf("the connection to %s failed (%v); check the address and try again", host, err)
	default:
		text = err.Error()
	}
	return registryError(oneline.Text(text))
}
