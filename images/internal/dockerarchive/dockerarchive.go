// Package dockerarchive writes an image as docker save did before Docker 25, a format that every
// Docker and Podman loads.
package dockerarchive

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"slices"
)

// ManifestFile is the member that lists an archive's images.
const ManifestFile = "manifest.json"

// Image is an entry of ManifestFile. Config and Layers name members of the archive.
type Image struct {
	Config   string   `json:"Config"`
	RepoTags []string `json:"RepoTags"`
	Layers   []string `json:"Layers"`
}

// Writer writes the archive of one image.
type Writer struct {
	out   *tar.Writer
	image Image
}

// NewWriter starts an archive with the image's config. Each tag is NAME:TAG.
func NewWriter(out io.Writer, config []byte, tags ...string) (*Writer, error) {
	// Readers take the config's digest from its name.
	w := &Writer{tar.NewWriter(out), Image{Config: fmt.Sprintf("%x.json", sha256.Sum256(config)), RepoTags: tags}}
	return w, w.addBytes(w.image.Config, config)
}

// AddLayer appends the next layer, as the size bytes that write gives. Layers with the same id are
// stored once.
func (w *Writer) AddLayer(id string, size int64, write func(io.Writer) error) error {
	name := id + ".tar"
	stored := slices.Contains(w.image.Layers, name)
	w.image.Layers = append(w.image.Layers, name)
	if stored {
		return nil
	}
	return w.add(name, size, write)
}

// Finish writes the manifest. It comes last, so that an archive that is cut short loads nothing.
func (w *Writer) Finish() error {
	manifest, err := json.Marshal([]Image{w.image})
	if err != nil {
		return err
	}
	if err := w.addBytes(ManifestFile, manifest); err != nil {
		return err
	}
	return w.out.Close()
}

// From returns a write function for AddLayer that copies a reader.
func From(r io.Reader) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := io.Copy(w, r)
		return err
	}
}

func (w *Writer) addBytes(name string, data []byte) error {
	return w.add(name, int64(len(data)), From(bytes.NewReader(data)))
}

func (w *Writer) add(name string, size int64, write func(io.Writer) error) error {
	header := &tar.Header{Typeflag: tar.TypeReg, Name: name, Size: size, Mode: 0o644}
	if err := w.out.WriteHeader(header); err != nil {
		return err
	}
	return write(w.out)
}
