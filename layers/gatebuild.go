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

// sshScript makes the kernel run deny-gate, with no shell in between.
const sshScript = "#!" + gate.Client + " ssh\n"

// pageSource is the manual's page that ships in the gate, since every denial names it.
const pageSource = "docs/" + gate.RulesPage

const linkFlags = "-s -w -buildid="

var errNoGo = errors.New("go is not on PATH; install Go, or install imgtool from a release archive")

// gatePrograms lists the gate's programs in the order of their builds. The entrypoint comes last:
// it is linked with the SHA-256 of every other program and script, each in the variable named here, which is how
// it knows a genuine gate.
var gatePrograms = []struct{ source, path, sumVariable string }{
	{"cmd/deny-gate-git", gate.Shim, "shimSum"},
	{"cmd/deny-gate-proofs", gate.Proofs, "proofsSum"},
	{"cmd/deny-gate-keeper", gate.Keeper, "keeperSum"},
	{"cmd/deny-gate", gate.Client, "clientSum"},
	{"cmd/sandbox-egress-init", gate.Entrypoint, ""},
}

// cachedGate returns the cached gate for the source with this sum, or builds it. It calls source
// for the source's folder only if it has to build.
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
	if err := writeBelow(root, gate.File{Path: gate.SSH, Mode: 0o755}, []byte(sshScript)); err != nil {
		return nil, err
	}
	page, err := os.ReadFile(filepath.Join(source, pageSource))
	if err != nil {
		return nil, err
	}
	if err := writeBelow(root, gate.File{Path: gate.Page, Mode: 0o644}, page); err != nil {
		return nil, err
	}
	keepSignals, err := runtimeHasSignalVariables(ctx, source, arch)
	if err != nil {
		return nil, err
	}
	tags, sharedFlags := "", linkFlags
	if keepSignals {
		tags, sharedFlags = keepSignalsTag, linkFlags+" "+keepSignalsLinkFlag
	}
	sums := fmt.Sprintf(" -X main.profileSum=%x -X main.sshSum=%x -X main.pageSum=%x",
		sha256.Sum256(profileScript), sha256.Sum256([]byte(sshScript)), sha256.Sum256(page))
	for _, program := range gatePrograms {
		output, flags := filepath.Join(root, program.path), sharedFlags
		if program.path == gate.Entrypoint {
			flags += sums
		}
		_, err := runGo(ctx, source, arch,
			"build", "-tags", tags, "-ldflags", flags, "-o", output, "./"+program.source)
		if err != nil {
			return nil, fmt.Errorf("compiling %s: %w", program.source, err)
		}
		binary, err := os.ReadFile(output)
		if err != nil {
			return nil, err
		}
		sums += fmt.Sprintf(" -X main.%s=%x", program.sumVariable, sha256.Sum256(binary))
	}
	return packGate(os.DirFS(root))
}

// goEnv pins every setting that would otherwise carry the machine into the binary.
func goEnv(arch string) []string {
	return []string{
		"GOFLAGS=-trimpath -buildvcs=false -pgo=off", "CGO_ENABLED=0", "GOWORK=off", "GOOS=linux",
		"GOARCH=" + arch, "GOAMD64=v1", "GOARM64=v8.0", "GOEXPERIMENT=", "GOFIPS140=off",
	}
}

// runGo runs the go command in the source's folder under goEnv, and returns its standard output.
func runGo(ctx context.Context, source, arch string, args ...string) ([]byte, error) {
	var stderr bytes.Buffer
	command := exec.CommandContext(ctx, "go", args...)
	command.Dir, command.Stderr = source, &stderr
	command.Env = append(command.Environ(), goEnv(arch)...)
	out, err := command.Output()
	switch {
	case errors.Is(err, exec.ErrNotFound):
		return nil, errNoGo
	case err != nil:
		return nil, fmt.Errorf("go %s: %w: %s", args[0], err, bytes.TrimSpace(stderr.Bytes()))
	}
	return out, nil
}
