package layers

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/mod/sumdb/dirhash"
)

// listedPackage is the part of go list's output that bears on a build without cgo.
type listedPackage struct {
	ImportPath, Dir, DefaultGODEBUG string
	Standard                        bool
	Module                          struct{ Path, Version, Sum, GoVersion string }

	GoFiles, SFiles, HFiles, SysoFiles, EmbedFiles []string
}

// hashInputs hashes all that a build of the gate from a checkout depends on: the toolchain, the
// build's settings, the two scripts, the page, and each package that the gate's programs import.
func hashInputs(ctx context.Context, checkout, arch string) (string, error) {
	version, err := runGo(ctx, checkout, arch, "env", "GOVERSION")
	if err != nil {
		return "", err
	}
	args := []string{"list", "-deps", "-json", "-tags", keepSignalsTag}
	for _, program := range gatePrograms {
		args = append(args, "./"+program.source)
	}
	listing, err := runGo(ctx, checkout, arch, args...)
	if err != nil {
		return "", err
	}
	page, _ := os.ReadFile(filepath.Join(checkout, pageSource)) // the build reports a missing one
	sum := sha256.New()
	fmt.Fprintf(sum, "%q\n", []any{version, goEnv(arch), gatePrograms, profileScript, sshScript, page,
		linkFlags, keepSignalsLinkFlag, signalVariables})
	for decoder := json.NewDecoder(bytes.NewReader(listing)); decoder.More(); {
		var p listedPackage
		if err := decoder.Decode(&p); err != nil {
			return "", fmt.Errorf("go list: %w", err)
		}
		if p.Standard {
			continue // the toolchain's version covers it
		}
		names := slices.Concat(p.GoFiles, p.SFiles, p.HFiles, p.SysoFiles, p.EmbedFiles)
		files, err := dirhash.Hash1(names, func(name string) (io.ReadCloser, error) {
			return os.Open(filepath.Join(p.Dir, name))
		})
		if err != nil {
			return "", err
		}
		fmt.Fprintf(sum, "%q %q %q %s\n", p.ImportPath, p.Module, p.DefaultGODEBUG, files)
	}
	return fmt.Sprintf("%x", sum.Sum(nil)), nil
}
