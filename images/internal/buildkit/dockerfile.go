package buildkit

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/moby/buildkit/client/llb"
	gateway "github.com/moby/buildkit/frontend/gateway/client"
	"github.com/moby/buildkit/solver/pb"
)

// contextName is the only name under which the front end looks for a context.
const contextName = "context"

// Dockerfile is a request to BuildKit's Dockerfile front end.
type Dockerfile struct {
	Options map[string]string
	// Context is the context's name in Job.Locals, and empty if there is none. Exclude holds the
	// patterns of its ignore file.
	Context string
	Exclude []string
}

// soleDockerfile returns the job's Dockerfile if the job builds nothing else.
func (j Job) soleDockerfile() (Dockerfile, bool) {
	if len(j.Dockerfiles) != 1 || len(j.States) > 0 {
		return Dockerfile{}, false
	}
	return j.Dockerfiles[0], true
}

// solveDockerfile has the front end turn a Dockerfile into LLB and an image's config.
func (j Job) solveDockerfile(ctx context.Context, gw gateway.Client, d Dockerfile) (*gateway.Result, llb.State, error) {
	request := gateway.SolveRequest{Frontend: "dockerfile.v0", FrontendOpt: maps.Clone(d.Options)}
	if j.Fresh {
		request.FrontendOpt["no-cache"], request.FrontendOpt["image-resolve-mode"] = "", "pull"
	}
	// A session has one context, of which the front end fetches only what is copied. Each of
	// several must come as LLB, and is fetched whole.
	if _, sole := j.soleDockerfile(); !sole && d.Context != "" {
		files, err := llb.Local(d.Context, llb.ExcludePatterns(d.Exclude), llb.WithCustomName("[internal] load build context")).Marshal(ctx)
		if err != nil {
			return nil, llb.State{}, err
		}
		request.FrontendInputs = map[string]*pb.Definition{contextName: files.ToPB()}
	}
	solved, err := gw.Solve(ctx, request)
	if err != nil {
		return nil, llb.State{}, err
	}
	ref, err := solved.SingleRef()
	if err != nil || ref == nil { // an image of no layers has none
		return solved, llb.Scratch(), err
	}
	state, err := ref.ToState()
	return solved, state, err
}

// imagesIn lists the images that a state starts from, each as NAME@DIGEST.
func imagesIn(ctx context.Context, state llb.State) ([]string, error) {
	definition, err := state.Marshal(ctx)
	if err != nil {
		return nil, err
	}
	var images []string
	for _, encoded := range definition.Def {
		var op pb.Op
		if err := op.UnmarshalVT(encoded); err != nil {
			return nil, err
		}
		if scheme, image, _ := strings.Cut(op.GetSource().GetIdentifier(), "://"); scheme == "docker-image" || scheme == "oci-layout" {
			images = append(images, image)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(images))), nil
}
