package launches

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/imgtool/imgtool/images/engine"
	"github.com/imgtool/imgtool/internal/decompress"
	"github.com/imgtool/imgtool/layers"
	"github.com/imgtool/imgtool/layers/mask"
	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/launch"
	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/verify/internal/check"
)

const maxShim = 64 << 20

// masked launches under one mask. started says whether the image starts without it.
func (l launcher) masked(ctx context.Context, m mask.Mask, started bool) check.Result {
	name, settings := "mask-"+m.Name, engine.Launch{Env: m.Env}
	if m.LiveInterface {
		settings.Network = engine.DeadEnd
	}
	if m.Entries != nil {
		var err error
		if settings.ScratchLayer, err = plainLayer(m.Entries); err != nil {
			return notLaunched(name, err)
		}
	}
	// The command is a program that the mask leaves whole, and that prints as soon as it runs.
	command := []string{l.realGit, "--version"}
	if m.Check == launch.CheckRealGit {
		command = []string{gate.Shim, gate.SelfTestFlag}
	}
	got, err := l.run(ctx, settings, command...)
	if err != nil {
		return notLaunched(name, err)
	}
	if failure := maskFailure(got, m.Check, started); failure != "" {
		return check.Failed(name, "when "+m.Breaks+", "+failure, hardenRemedy)
	}
	return check.Passed(name, "when %s, the check %s refuses the launch", m.Breaks, m.Check)
}

// plainLayer makes a layer without compressing it, since it is read only once.
func plainLayer(entries []layers.Entry) (v1.Layer, error) {
	var archive bytes.Buffer
	out := tar.NewWriter(&archive)
	for _, entry := range entries {
		entry.Size = int64(len(entry.Body))
		if err := out.WriteHeader(&entry.Header); err != nil {
			return nil, err
		}
		_, _ = out.Write(entry.Body) // Close reports a failure
	}
	err := out.Close()
	return static.NewLayer(archive.Bytes(), types.OCIUncompressedLayer), err
}

// maskFailure says why a masked launch doesn't show that the check works, or returns "".
func maskFailure(got outcome, want launch.Check, started bool) string {
	refusal, named := launch.ParseRefusal(got.stderr)
	switch {
	case got.stdout != "":
		return "the command ran: " + got.String()
	case got.code != gate.ExitRefused:
		return fmt.Sprintf("the launch must exit %d, but ends with %s", gate.ExitRefused, got)
	case !named:
		return "the refusal names no check: " + got.String()
	case refusal.Check != want:
		return fmt.Sprintf("the refusal names the check %s, not %s", refusal.Check, want)
	case !started:
		return "the launch is refused, but the image doesn't start without the mask either"
	}
	return ""
}

func targetOf(img v1.Image, config v1.Config, p policy.Policy) (mask.Target, error) {
	target := mask.Target{RealGit: p.Git.Real, Path: layers.DefaultPath, Policy: p}
	for _, entry := range config.Env {
		if value, ok := strings.CutPrefix(entry, "PATH="); ok {
			target.Path = value
		}
	}
	all, err := img.Layers()
	if err != nil {
		return target, fmt.Errorf("listing the image's layers: %w", err)
	}
	for _, layer := range slices.Backward(all) {
		if target.Shim, err = shimIn(layer); err != nil {
			return target, fmt.Errorf("reading the image's shim: %w", err)
		} else if target.Shim != nil {
			break
		}
	}
	return target, nil
}

// shimIn returns the contents of a layer's shim, or nil if it has none.
func shimIn(layer v1.Layer) ([]byte, error) {
	blob, err := layer.Compressed()
	if err != nil {
		return nil, err
	}
	defer blob.Close()
	stream, err := decompress.Stream(blob)
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	for archive := tar.NewReader(stream); ; {
		header, err := archive.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil, nil
		case err != nil:
			return nil, err
		case path.Join("/", header.Name) == gate.Shim:
			return io.ReadAll(io.LimitReader(archive, maxShim))
		}
	}
}
