package store

import (
	"context"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"

	"github.com/imgtool/imgtool/internal/signing"
)

func saveRegistry(ctx context.Context, reference string, images []v1.Image, referrers []referrer, progress *meter) error {
	var top interface {
		remote.Taggable
		Digest() (v1.Hash, error)
	} = images[0]
	if len(images) > 1 {
		var err error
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
	err := withPusher(ctx, reference, func(pusher *remote.Pusher, ref name.Reference) error {
		// The tag moves last, so that it never names an image whose signature is still to come.
		if len(referrers) > 0 {
			digest, err := top.Digest()
			if err != nil {
				return err
			}
			if err := pusher.Push(ctx, ref.Context().Digest(digest.String()), top); err != nil {
				return err
			}
			if err := pushReferrers(ctx, pusher, ref.Context(), referrers); err != nil {
				return err
			}
		}
		return pusher.Push(ctx, ref, top)
	}, remote.WithProgress(updates))
	if err != nil {
		// An upload that was cut off may still report, so the channel stays open.
		return err
	}
	close(updates)
	<-reported
	return nil
}

func attachToRegistry(ctx context.Context, reference string, referrers []referrer) error {
	return withPusher(ctx, reference, func(pusher *remote.Pusher, ref name.Reference) error {
		return pushReferrers(ctx, pusher, ref.Context(), referrers)
	})
}

func withPusher(ctx context.Context, reference string, push func(*remote.Pusher, name.Reference) error, more ...remote.Option) error {
	ref, err := name.ParseReference(reference)
	if err != nil {
		return err
	}
	options, err := registryOptions(ctx)
	if err != nil {
		return err
	}
	pusher, err := remote.NewPusher(append(options, more...)...)
	if err != nil {
		return err
	}
	if err := push(pusher, ref); err != nil {
		return describeRegistry(ref, err)
	}
	return nil
}

func pushReferrers(ctx context.Context, pusher *remote.Pusher, repository name.Repository, referrers []referrer) error {
	for _, r := range referrers {
		for _, layer := range []v1.Layer{static.NewLayer([]byte(emptyJSON), emptyType), static.NewLayer(r.bundle, signing.BundleType)} {
			if err := pusher.Upload(ctx, repository, layer); err != nil {
				return err
			}
		}
		// Push would pass over a manifest that is there already, even if the fallback tag has lost it.
		if err := pusher.Put(ctx, repository.Digest(blobOf("", r.manifest).Digest.String()), r); err != nil {
			return err
		}
	}
	return nil
}
