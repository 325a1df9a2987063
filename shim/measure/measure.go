// Package measure gives the digests that identify a gate and a policy. They come from the files'
// contents alone, so a gate has one digest whether it is baked into an image or mounted.
package measure

import (
	"archive/tar"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"time"

	"github.com/imgtool/imgtool/shim/gate"
)

// Gate returns the diff ID of the gate layer that the gate's files under root make.
func Gate(root fs.FS) (string, error) {
	sum := sha256.New()
	if err := WriteGate(sum, root); err != nil {
		return "", err
	}
	return fmt.Sprintf("sha256:%x", sum.Sum(nil)), nil
}

// Policy returns the digest of a policy file's bytes.
func Policy(file []byte) string {
	return fmt.Sprintf("sha256:%x", sha256.Sum256(file))
}

// WriteGate writes the gate's files under root as the gate layer's tar stream. Every folder above
// them gets an entry, because runtimes disagree about folders that a layer only implies.
func WriteGate(w io.Writer, root fs.FS) error {
	out := tar.NewWriter(w)
	written := map[string]bool{}
	for _, file := range gate.Files() {
		name := file.Path[1:]
		if file.Path == gate.Client || file.Path == gate.SSH || file.Path == gate.Page {
			if _, err := fs.Stat(root, name); errors.Is(err, fs.ErrNotExist) {
				continue // an earlier release's gate lacks it
			}
		}
		for i, c := range name {
			if folder := name[:i+1]; c == '/' && !written[folder] {
				written[folder] = true
				if err := out.WriteHeader(header(tar.TypeDir, folder, 0o755, 0)); err != nil {
					return err
				}
			}
		}
		if err := writeFile(out, root, name, file.Mode); err != nil {
			return fmt.Errorf("reading the gate's %s: %w", file.Path, err)
		}
	}
	return out.Close()
}

func writeFile(out *tar.Writer, root fs.FS, name string, mode fs.FileMode) error {
	body, err := fs.ReadFile(root, name)
	if err != nil {
		return err
	}
	if err := out.WriteHeader(header(tar.TypeReg, name, mode, len(body))); err != nil {
		return err
	}
	_, err = out.Write(body)
	return err
}

func header(kind byte, name string, mode fs.FileMode, size int) *tar.Header {
	return &tar.Header{
		Typeflag: kind, Name: name, Mode: int64(mode), Size: int64(size),
		ModTime: time.Unix(0, 0), Format: tar.FormatUSTAR,
	}
}
