package layers

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/moby/sys/atomicwriter"

	"github.com/imgtool/imgtool/shim/gate"
)

// ExtractGate writes a gate layer's files below dir. It writes nothing unless the whole layer
// reads, and replaces each file in one step, since a running container may have the folder mounted.
func ExtractGate(layer v1.Layer, dir string) error {
	bodies, err := readFiles(layer)
	if err != nil {
		return fmt.Errorf("reading the gate layer: %w; install imgtool again", err)
	}
	for _, file := range gate.Files() {
		if bodies[file.Path] == nil {
			return fmt.Errorf("the gate layer has no %s; install imgtool again", file.Path)
		}
	}
	for _, file := range gate.Files() {
		if err := writeBelow(dir, file, bodies[file.Path]); err != nil {
			return err
		}
	}
	return nil
}

func readFiles(layer v1.Layer) (map[string][]byte, error) {
	stream, err := layer.Uncompressed()
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	bodies := map[string][]byte{}
	for archive := tar.NewReader(stream); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			// gzip's checksum comes after the archive's end.
			_, err = io.Copy(io.Discard, stream)
			return bodies, err
		}
		if err != nil {
			return nil, err
		}
		if bodies["/"+header.Name], err = io.ReadAll(archive); err != nil {
			return nil, err
		}
	}
}

// writeBelow writes a gate file below root. It ignores the umask: a container's user must be able
// to read what is mounted.
func writeBelow(root string, file gate.File, body []byte) error {
	path := filepath.Join(root, file.Path)
	var created []string
	for folder := filepath.Dir(path); ; folder = filepath.Dir(folder) {
		if _, err := os.Stat(folder); !errors.Is(err, os.ErrNotExist) {
			break
		}
		created = append(created, folder)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	for _, folder := range created {
		if err := os.Chmod(folder, 0o755); err != nil {
			return err
		}
	}
	return atomicwriter.WriteFile(path, body, file.Mode)
}
