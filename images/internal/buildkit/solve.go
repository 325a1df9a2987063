package buildkit

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/moby/buildkit/client"
	"github.com/moby/buildkit/client/llb"
	"github.com/moby/buildkit/exporter/containerimage/exptypes"
	gateway "github.com/moby/buildkit/frontend/gateway/client"
	"github.com/moby/buildkit/session"
	"github.com/moby/buildkit/session/auth/authprovider"
	"github.com/moby/buildkit/session/secrets/secretsprovider"
	"github.com/moby/buildkit/solver/errdefs"
	"github.com/opencontainers/go-digest"
	"github.com/tonistiigi/fsutil"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/imgtool/imgtool/images/internal/logins"
)

// Job is one solve, with the files, secrets and stores that its graph needs from the client.
type Job struct {
	// States and Dockerfiles are what is built. Several are merged into one.
	States      []llb.State
	Dockerfiles []Dockerfile
	// Epoch is the date in the exported config.
	Epoch time.Time
	// Fresh runs every step again.
	Fresh   bool
	Locals  map[string]fsutil.FS
	Secrets map[string][]byte
	SSH     []session.Attachable
	Stores  map[string]content.Store
	// Export receives the result as an image whose new layers are not compressed.
	Export content.Store
	// Read lists files to read from states that lead to the result.
	Read               []File
	CacheFrom, CacheTo []client.CacheOptionsEntry
}

// Add has the job also build what another builds, and offer what that needs.
func (j *Job) Add(other Job) {
	j.States, j.Dockerfiles = append(j.States, other.States...), append(j.Dockerfiles, other.Dockerfiles...)
	j.Locals, j.Secrets, j.Stores = union(j.Locals, other.Locals), union(j.Secrets, other.Secrets), union(j.Stores, other.Stores)
}

func union[V any](a, b map[string]V) map[string]V {
	all := maps.Collect(maps.All(a))
	maps.Copy(all, b)
	return all
}

// File is a file of a state.
type File struct {
	State llb.State
	Path  string
}

// Result is a job's output.
type Result struct {
	// Manifest is the digest of the exported manifest.
	Manifest string
	// Files holds the content of each of Job.Read.
	Files [][]byte
	// Images are those that the one Dockerfile starts from, each as NAME@DIGEST.
	Images []string
}

// Failure is a solve's error.
type Failure struct {
	// Vertex is the step that failed, if one did.
	Vertex digest.Digest
	// Message is BuildKit's own reason.
	Message string
	// Lost is set when the connection broke.
	Lost bool
	// Line is the line of a Dockerfile that failed, from 1. The caller fills in Dockerfile.
	Line       int
	Dockerfile string
}

func (f *Failure) Error() string { return f.Message }

// Solve runs a job. Its errors are a *Failure.
func (c *Client) Solve(ctx context.Context, job Job, display *Display) (*Result, error) {
	updates := make(chan *client.SolveStatus)
	var following sync.WaitGroup
	following.Go(func() { display.follow(updates) })
	result := &Result{}
	response, err := c.solve(ctx, job, result, updates)
	following.Wait()
	if err != nil {
		failure := &Failure{Message: status.Convert(cause(err)).Message(), Lost: status.Code(cause(err)) == codes.Unavailable}
		if step, ok := errors.AsType[*errdefs.VertexError](err); ok {
			failure.Vertex = digest.Digest(step.Digest)
		}
		for _, source := range errdefs.Sources(err) {
			if len(source.Ranges) > 0 {
				failure.Line = int(source.Ranges[0].GetStart().GetLine())
			}
		}
		return nil, failure
	}
	result.Manifest = response.ExporterResponse[exptypes.ExporterImageDigestKey]
	return result, nil
}

// solve runs a job and closes updates. If there is no Dockerfile and no file to read, it skips the
// gateway and its round trips.
func (c *Client) solve(ctx context.Context, job Job, result *Result, updates chan *client.SolveStatus) (*client.SolveResponse, error) {
	if len(job.Read)+len(job.Dockerfiles) == 0 {
		definition, err := job.marshal(ctx, merge(job.States))
		if err != nil {
			close(updates)
			return nil, err
		}
		return c.client.Solve(ctx, definition, job.options(), updates)
	}
	return c.client.Build(ctx, job.options(), "imgtool", func(ctx context.Context, gw gateway.Client) (*gateway.Result, error) {
		return job.build(ctx, gw, result)
	}, updates)
}

func (j Job) build(ctx context.Context, gw gateway.Client, result *Result) (*gateway.Result, error) {
	states := slices.Clone(j.States)
	for _, d := range j.Dockerfiles {
		solved, state, err := j.solveDockerfile(ctx, gw, d)
		if err != nil {
			return nil, err
		}
		if _, sole := j.soleDockerfile(); sole {
			result.Images, err = imagesIn(ctx, state)
			return solved, err
		}
		states = append(states, state)
	}
	solved, err := j.solve(ctx, gw, merge(states))
	if err != nil {
		return nil, err
	}
	result.Files, err = j.read(ctx, gw)
	return solved, err
}

// merge returns a single state unchanged.
func merge(states []llb.State) llb.State {
	if len(states) == 1 {
		return states[0]
	}
	return llb.Merge(states, llb.WithCustomName("[internal] all images, for the cache"))
}

func (j Job) options() client.SolveOpt {
	options := client.SolveOpt{
		LocalMounts: j.Locals, OCIStores: j.Stores, CacheExports: j.CacheTo,
		// The client adds to this map for a gateway's cache imports, and panics without it.
		FrontendAttrs: map[string]string{},
		// A record in BuildKit's history would cost more than all the rest of a cached build.
		Internal: true,
		Session: append([]session.Attachable{
			secretsprovider.FromMap(j.Secrets),
			authprovider.NewDockerAuthProvider(authprovider.DockerAuthProviderConfig{AuthConfigProvider: logins.ForBuildKit}),
		}, j.SSH...),
	}
	if d, sole := j.soleDockerfile(); sole && d.Context != "" {
		options.LocalMounts, options.SharedKey = union(j.Locals, map[string]fsutil.FS{contextName: j.Locals[d.Context]}), d.Context
	}
	if !j.Fresh {
		options.CacheImports = j.CacheFrom
	}
	if j.Export != nil {
		options.Exports = []client.ExportEntry{{
			Type: client.ExporterOCI, OutputStore: j.Export,
			// A fixed date keeps the manifest the same from one export to the next.
			Attrs: map[string]string{"tar": "false", "compression": "uncompressed", "source-date-epoch": strconv.FormatInt(max(0, j.Epoch.Unix()), 10)},
		}}
	}
	return options
}

func (j Job) marshal(ctx context.Context, state llb.State) (*llb.Definition, error) {
	definition, err := state.Marshal(ctx)
	if err != nil {
		return nil, err
	}
	for vertex, metadata := range definition.Metadata {
		metadata.IgnoreCache = j.Fresh
		definition.Metadata[vertex] = metadata
	}
	return definition, nil
}

func (j Job) solve(ctx context.Context, gw gateway.Client, state llb.State) (*gateway.Result, error) {
	definition, err := j.marshal(ctx, state)
	if err != nil {
		return nil, err
	}
	return gw.Solve(ctx, gateway.SolveRequest{Definition: definition.ToPB()})
}

func (j Job) read(ctx context.Context, gw gateway.Client) ([][]byte, error) {
	var contents [][]byte
	for _, file := range j.Read {
		solved, err := j.solve(ctx, gw, file.State)
		if err != nil {
			return nil, err
		}
		data, err := solved.Ref.ReadFile(ctx, gateway.ReadRequest{Filename: file.Path})
		if err != nil {
			return nil, err
		}
		contents = append(contents, data)
	}
	return contents, nil
}
