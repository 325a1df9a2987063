package verify

import (
	"context"
	"errors"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/imgtool/imgtool/images/engine"
	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/verify/internal/check"
	"github.com/imgtool/imgtool/verify/internal/launches"
)

// checkLaunches is the name of the one result that is reported when no masked launch ran.
const checkLaunches = "launches"

// launch runs the masked launches. It does so after a static failure too, since they show what the
// fault lets through.
func (o Options) launch(ctx context.Context, image v1.Image, found ImageReport) ([]Result, error) {
	const useStatic = "pass --static to check without launching, or verify on a machine whose runc, Podman or Docker can run the image"
	if found.Gate == "" {
		return notLaunched("the image has no gate layer", ""), nil
	}
	eng, err := engine.Open(ctx, o.Engine)
	if errors.Is(err, engine.ErrUnavailable) {
		return notLaunched(err.Error(), useStatic), nil
	} else if err != nil {
		return nil, err
	}
	p := policy.Default()
	if found.Policy != nil {
		p = *found.Policy
	}
	o.progress("launching %s on %s", found.title(), eng.Name())
	results, err := launches.Run(ctx, eng, image, p)
	if err != nil {
		return notLaunched(eng.Name()+" can't run the image: "+err.Error(), useStatic), nil
	}
	return results, nil
}

func notLaunched(reason, remedy string) []Result {
	return []Result{check.NotChecked(checkLaunches, reason, remedy)}
}
