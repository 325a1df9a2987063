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

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	httptransport "github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/imgtool/imgtool/images/internal/logins"
	"github.com/imgtool/imgtool/shim/oneline"
)

func registryOptions(ctx context.Context) ([]remote.Option, error) {
	client, err := newWatchdog(http.DefaultTransport.(*http.Transport).Clone())
	return []remote.Option{
		remote.WithContext(ctx), remote.WithAuthFromKeychain(logins.Keychain{}),
		remote.WithTransport(client), remote.WithUserAgent("imgtool"),
	}, err
}

func openRegistry(ctx context.Context, reference string) (*contents, error) {
	ref, err := name.ParseReference(reference)
	if err != nil {
		return nil, err
	}
	options, err := registryOptions(ctx)
	if err != nil {
		return nil, err
	}
	puller, err := remote.NewPuller(options...)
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
		referrers: func(subject v1.Hash) ([]v1.Descriptor, error) {
			found, err := listReferrers(ref.Context(), subject, append(options, remote.Reuse(puller)))
			if err != nil {
				return nil, describeRegistry(ref, err)
			}
			return found, nil
		},
	}, nil
}

// listReferrers asks the referrers API, or else its fallback tag, and adds the tag under which
// cosign 2 keeps signatures.
func listReferrers(repository name.Repository, subject v1.Hash, options []remote.Option) ([]v1.Descriptor, error) {
	index, err := remote.Referrers(repository.Digest(subject.String()), options...)
	if err != nil {
		return nil, err
	}
	listed, err := index.IndexManifest()
	if err != nil {
		return nil, err
	}
	simple, err := remote.Get(repository.Tag(subject.Algorithm+"-"+subject.Hex+".sig"), options...)
	if statusOf(err) == http.StatusNotFound {
		return listed.Manifests, nil
	} else if err != nil {
		return nil, err
	}
	return append(listed.Manifests, simple.Descriptor), nil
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
		text = fmt.Sprintf("%s refused the credentials, or has none for this repository (HTTP %d); run docker login %s, or podman login", host, status, host)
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
