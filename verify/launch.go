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

// preparation is an engine unpacking or loading an image. It runs beside the static checks, since an
// engine checks what it reads itself.
type preparation struct {
	cancel func()
	done   chan struct{}
	// engine is nil if err comes from opening it.
	engine   engine.Engine
	prepared engine.Prepared
	err      error
}

func (o Options) prepare(ctx context.Context, image v1.Image) *preparation {
	p := &preparation{done: make(chan struct{})}
	ctx, p.cancel = context.WithCancel(ctx)
	go func() {
		defer close(p.done)
		if p.engine, p.err = engine.Open(ctx, o.Engine); p.err == nil {
			p.prepared, p.err = p.engine.Prepare(ctx, image)
		}
	}()
	return p
}

// close stops the preparation, or releases its image. A second call does nothing.
func (p *preparation) close() (err error) {
	p.cancel()
	<-p.done
	if p.prepared != nil {
		err, p.prepared = p.prepared.Close(), nil
	}
	return err
}

// launch runs the masked launches. It does so after a static failure too, since they show what the
// fault lets through.
func (o Options) launch(ctx context.Context, ready *preparation, image v1.Image, found ImageReport) ([]Result, error) {
	const useStatic = "pass --static to check without launching, or verify on a machine whose runc, Podman or Docker can run the image"
	if found.Gate == "" {
		return notLaunched("the image has no gate layer", ""), nil
	}
	<-ready.done
	if errors.Is(ready.err, engine.ErrUnavailable) {
		return notLaunched(ready.err.Error(), useStatic), nil
	} else if ready.engine == nil {
		return nil, ready.err
	}
	p := policy.Default()
	if found.Policy != nil {
		p = *found.Policy
	}
	o.progress("launching %s on %s", found.title(), ready.engine.Name())
	var results []Result
	err := ready.err
	if err == nil {
		results, err = launches.Run(ctx, ready.prepared, image, p)
	}
	if err := errors.Join(err, ready.close()); err != nil {
		return notLaunched(ready.engine.Name()+" can't run the image: "+err.Error(), useStatic), nil
	}
	return results, nil
}

func notLaunched(reason, remedy string) []Result {
	return []Result{check.NotChecked(checkLaunches, reason, remedy)}
}
