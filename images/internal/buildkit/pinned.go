package buildkit

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
)

// The module that pins buildkitd. Its go.mod has an exclude, so go install can't build it, and
// under their usual names the files would make this folder a module of its own.
var (
	//go:embed buildkitd.mod
	pinnedMod []byte
	//go:embed buildkitd.sum
	pinnedSum []byte
)

// BuildPinned compiles the pinned buildkitd for linux/arch. The file appears whole or not at all.
func BuildPinned(ctx context.Context, path, arch string) error {
	if _, err := exec.LookPath("go"); err != nil {
		return errors.New("there is no buildkitd, and no Go toolchain to build one; put buildkitd on PATH, or name a running one with --buildkit")
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	module, err := os.MkdirTemp(filepath.Dir(path), ".buildkitd-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(module)
	for name, data := range map[string][]byte{"go.mod": pinnedMod, "go.sum": pinnedSum} {
		if err := os.WriteFile(filepath.Join(module, name), data, 0o644); err != nil {
			return err
		}
	}
	cmd := exec.CommandContext(ctx, "go", "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w",
		"-o", "buildkitd", "github.com/moby/buildkit/cmd/buildkitd")
	cmd.Dir = module
	cmd.Env = append(cmd.Environ(), "CGO_ENABLED=0", "GOOS=linux", "GOARCH="+arch, "GOWORK=off", "GOFLAGS=-mod=readonly")
	interruptGroupOnCancel(cmd)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("building buildkitd: %w: %s; check that Go can fetch modules, or put a buildkitd on PATH", err, lastLine(string(out)))
	}
	return os.Rename(filepath.Join(module, "buildkitd"), path)
}

// findDaemon returns the buildkitd to start. The caller holds the lock on dir.
func findDaemon(ctx context.Context, dir string, progress io.Writer) (string, error) {
	sum := sha256.Sum256(pinnedMod)
	pinned := filepath.Join(dir, fmt.Sprintf("buildkitd-%x", sum[:6]))
	candidates := []string{pinned, "buildkitd"}
	if self, err := os.Executable(); err == nil {
		candidates = append([]string{filepath.Join(filepath.Dir(self), "buildkitd")}, candidates...)
	}
	for _, candidate := range candidates {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, nil
		}
	}
	fmt.Fprintln(progress, "building buildkitd, which takes a few minutes and happens once")
	return pinned, BuildPinned(ctx, pinned, runtime.GOARCH)
}

func lastLine(text string) string {
	text = strings.TrimSpace(text)
	return text[strings.LastIndexByte(text, '\n')+1:]
}
