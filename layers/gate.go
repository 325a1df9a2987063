package layers

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/imgtool/imgtool/shim/measure"
)

// ErrArchitecture means that there is no gate for an architecture.
var ErrArchitecture = errors.New("the gate exists for amd64 and arm64 only")

// Gate returns this imgtool's gate layer for amd64 or arm64: the prebuilt one beside the
// executable, otherwise a cached build of imgtool's own source.
func Gate(ctx context.Context, arch string) (v1.Layer, error) {
	if arch != "amd64" && arch != "arm64" {
		return nil, fmt.Errorf("architecture %q: %w", arch, ErrArchitecture)
	}
	executable, err := os.Executable()
	if err == nil {
		executable, err = filepath.EvalSymlinks(executable)
	}
	if err != nil {
		return nil, fmt.Errorf("finding imgtool's own folder: %w", err)
	}
	prebuilt := filepath.Join(filepath.Dir(executable), "imgtool-gate-linux-"+arch+".tar.gz")
	if layer, err := openGate(prebuilt); !errors.Is(err, fs.ErrNotExist) {
		return layer, err
	}
	layer, err := buildOwnGate(ctx, arch)
	if err != nil {
		return nil, fmt.Errorf("there is no %s, so imgtool has to build the gate: %w", prebuilt, err)
	}
	return layer, nil
}

// gateFile is a gate layer on disk. Its gzip comment holds its diff ID, so that a launch needn't
// unpack the layer to name it. Whatever reads the layer checks that ID like any other.
type gateFile struct {
	path   string
	diffID v1.Hash
	size   int64
	digest func() (v1.Hash, error)
}

func packGate(root fs.FS) ([]byte, error) {
	diffID, err := measure.Gate(root)
	if err != nil {
		return nil, err
	}
	var blob bytes.Buffer
	out := gzip.NewWriter(&blob)
	out.Comment = diffID
	err = errors.Join(measure.WriteGate(out, root), out.Close())
	return blob.Bytes(), err
}

func openGate(path string) (v1.Layer, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	layer := &gateFile{path: path, size: info.Size()}
	header, err := gzip.NewReader(file)
	if err == nil {
		layer.diffID, err = v1.NewHash(header.Comment)
	}
	if err != nil {
		return nil, fmt.Errorf("%s is not a gate layer (%w); remove it or install imgtool again", path, err)
	}
	layer.digest = sync.OnceValues(layer.hash)
	return partial.CompressedToLayer(layer)
}

func (g *gateFile) hash() (v1.Hash, error) {
	blob, err := g.Compressed()
	if err != nil {
		return v1.Hash{}, err
	}
	defer blob.Close()
	digest, _, err := v1.SHA256(blob)
	return digest, err
}

func (g *gateFile) Compressed() (io.ReadCloser, error)  { return os.Open(g.path) }
func (g *gateFile) Digest() (v1.Hash, error)            { return g.digest() }
func (g *gateFile) DiffID() (v1.Hash, error)            { return g.diffID, nil }
func (g *gateFile) Size() (int64, error)                { return g.size, nil }
func (g *gateFile) MediaType() (types.MediaType, error) { return types.OCILayer, nil }
