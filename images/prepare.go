package images

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/containerd/containerd/v2/core/content"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/moby/buildkit/client/llb"
	"github.com/tonistiigi/fsutil"

	"github.com/imgtool/imgtool/images/internal/base"
	"github.com/imgtool/imgtool/images/internal/buildkit"
	"github.com/imgtool/imgtool/images/internal/graph"
)

// prepare fetches a target's base, and makes its graph and its job.
func (b *builder) prepare(ctx context.Context, t *target) error {
	in := graph.Input{Spec: t.spec, Platform: t.platform, Epoch: b.epoch, Proxy: proxy(), HostCA: b.hostCA != nil}
	request := base.Request{Image: t.spec.Base, Platform: t.platform, Full: t.fullBase}
	var err error
	if t.locked != nil {
		request.Packages, in.Pins = t.locked.Pins()
		if request.Digest, err = v1.NewHash(t.locked.Base); err != nil {
			return err
		}
	}
	switch {
	case t.dockerfile != nil:
		in.Base = t.base
	case t.spec.IsBaseless():
		in.Base = base.Empty()
	default:
		if in.Base, err = b.fetch(ctx, request); err != nil {
			return err
		}
	}
	if in.Nix, err = b.realise(ctx, t, in.Base); err != nil {
		return err
	}
	t.base = in.Base
	if t.graph, err = graph.New(in); err != nil {
		return err
	}
	t.job, err = b.job(t.graph)
	t.job.Read = t.filesToRead()
	return err
}

// fetch gets each base once, so that all images of a run start from the same one.
func (b *builder) fetch(ctx context.Context, request base.Request) (v1.Image, error) {
	key := fmt.Sprint(request.Image, request.Platform, request.Digest, request.Full)
	if b.bases[key] == nil {
		img, err := base.Fetcher{Cache: b.cache, Progress: b.options.Progress, Refresh: b.refresh}.Fetch(ctx, request)
		if err != nil {
			return nil, err
		}
		b.bases[key] = img
	}
	return b.bases[key], nil
}

// job returns a graph's BuildKit job, with the files, secrets and stores that it needs.
func (b *builder) job(g *graph.Graph) (buildkit.Job, error) {
	job := buildkit.Job{
		States: []llb.State{g.State}, Fresh: b.refresh, CacheFrom: b.cacheFrom,
		Stores:  map[string]content.Store{graph.StoreID: b.cache.Store()},
		Secrets: map[string][]byte{graph.RunSecret: b.runID, graph.HostCASecret: b.hostCA},
		Locals:  map[string]fsutil.FS{},
	}
	var err error
	for id, secret := range g.Secrets {
		if job.Secrets[id], err = secret.Value(); err != nil {
			return job, err
		}
	}
	for name, file := range g.Locals {
		if job.Locals[name], err = buildkit.Local(file.From, file.Folder, file.Ignore.With(file.From, b.excluded)); err != nil {
			return job, err
		}
	}
	return job, nil
}

func proxy() llb.ProxyEnv {
	either := func(lower, upper string) string { return cmp.Or(os.Getenv(lower), os.Getenv(upper)) }
	return llb.ProxyEnv{
		HTTPProxy: either("http_proxy", "HTTP_PROXY"), HTTPSProxy: either("https_proxy", "HTTPS_PROXY"),
		NoProxy: either("no_proxy", "NO_PROXY"), AllProxy: either("all_proxy", "ALL_PROXY"),
	}
}

// hostCA returns the certificates that a machine behind a proxy has been told to trust, if any.
func hostCA() []byte {
	const maxSecret = 500 << 10
	bundle, err := os.ReadFile(os.Getenv("SSL_CERT_FILE"))
	if err != nil || len(bundle) == 0 || len(bundle) > maxSecret {
		return nil
	}
	return bundle
}
