package layers

import (
	"bytes"
	"context"
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"time"

	"github.com/gofrs/flock"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/moby/sys/atomicwriter"

	"github.com/imgtool/imgtool/internal/cache"
	"github.com/imgtool/imgtool/shim/gate"
)

//go:embed deny-gate.sh
var profileScript []byte

// The entrypoint comes last: it is linked with the SHA-256 of every other file, each in the
// variable named here, which is how it knows a genuine gate.
var gatePrograms = []struct{ source, path, sumVariable string }{
	{"cmd/deny-gate-git", gate.Shim, "shimSum"},
	{"cmd/deny-gate-proofs", gate.Proofs, "proofsSum"},
	{"cmd/deny-gate-keeper", gate.Keeper, "keeperSum"},
	{"cmd/sandbox-egress-init", gate.Entrypoint, ""},
}

// cachedGate returns the gate of the source with this sum, and asks for the source's folder only
// if it has to build.
func cachedGate(ctx context.Context, sum, arch string, source func() (string, error)) (v1.Layer, error) {
	key := sha256.Sum256([]byte(sum + runtime.Version()))
	path, err := cache.Path("gate", fmt.Sprintf("%x-%s.tar.gz", key[:16], arch))
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	lock := flock.New(path + ".lock")
	if _, err := lock.TryLockContext(ctx, 100*time.Millisecond); err != nil {
		return nil, err
	}
	defer lock.Close()
	if layer, err := openGate(path); !errors.Is(err, fs.ErrNotExist) {
		return layer, err
	}
	if _, err := exec.LookPath("go"); err != nil {
		return nil, errors.New("go is not on PATH; install Go, or install imgtool from a release archive")
	}
	folder, err := source()
	if err != nil {
		return nil, err
	}
	blob, err := compileGate(ctx, folder, arch)
	if err != nil {
		return nil, err
	}
	if err := atomicwriter.WriteFile(path, blob, 0o644); err != nil {
		return nil, err
	}
	return openGate(path)
}

func compileGate(ctx context.Context, source, arch string) ([]byte, error) {
	root, err := os.MkdirTemp("", "imgtool-gate-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(root)
	if err := writeBelow(root, gate.File{Path: gate.Profile, Mode: 0o644}, profileScript); err != nil {
		return nil, err
	}
	sums := fmt.Sprintf(" -X main.profileSum=%x", sha256.Sum256(profileScript))
	for _, program := range gatePrograms {
		output, linkFlags := filepath.Join(root, program.path), "-s -w -buildid= -checklinkname=0"
		if program.path == gate.Entrypoint {
			linkFlags += sums
		}
		if err := goBuild(ctx, source, arch, "-tags", "keepsignals", "-ldflags", linkFlags, "-o", output, "./"+program.source); err != nil {
			return nil, err
		}
		binary, err := os.ReadFile(output)
		if err != nil {
			return nil, err
		}
		sums += fmt.Sprintf(" -X main.%s=%x", program.sumVariable, sha256.Sum256(binary))
	}
	return packGate(os.DirFS(root))
}

// goBuild pins every setting that would otherwise carry the machine into the binary.
func goBuild(ctx context.Context, source, arch string, args ...string) error {
	command := exec.CommandContext(ctx, "go", append([]string{"build"}, args...)...)
	command.Dir = source
	command.Env = append(command.Environ(), "GOFLAGS=-trimpath -buildvcs=false", "CGO_ENABLED=0", "GOWORK=off",
		"GOOS=linux", "GOARCH="+arch, "GOAMD64=v1", "GOARM64=v8.0", "GOEXPERIMENT=", "GOFIPS140=off")
	if out, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("compiling %s: %w: %s", args[len(args)-1], err, bytes.TrimSpace(out))
	}
	return nil
}
