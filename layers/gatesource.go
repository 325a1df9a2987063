package layers

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

const modulePath = "github.com/imgtool/imgtool"

// BuildGate returns a cached build of the gate layer from a checkout of imgtool. Its blob is what
// Gate looks for beside the executable, as imgtool-gate-linux-ARCH.tar.gz.
func BuildGate(ctx context.Context, checkout, arch string) (v1.Layer, error) {
	sum, err := hashInputs(ctx, checkout, arch)
	if err != nil {
		return nil, fmt.Errorf("reading imgtool's source: %w", err)
	}
	return cachedGate(ctx, sum, arch, func() (string, error) { return checkout, nil })
}

// buildOwnGate builds the source that this executable came from: a module version after go
// install, and otherwise the checkout.
func buildOwnGate(ctx context.Context, arch string) (v1.Layer, error) {
	_, file, _, _ := runtime.Caller(0)
	compiledIn := filepath.Dir(filepath.Dir(file))
	_, err := os.Stat(filepath.Join(compiledIn, "go.mod"))
	hasSource := err == nil && filepath.IsAbs(compiledIn)

	module := ownModule()
	switch {
	case module != nil:
		return cachedGate(ctx, module.Sum, arch, func() (string, error) {
			if hasSource {
				return compiledIn, nil
			}
			return download(ctx, module)
		})
	case hasSource:
		return BuildGate(ctx, compiledIn, arch)
	}
	return nil, errors.New("its source is gone; install imgtool with make install, go install or a release archive")
}

// ownModule returns imgtool's module if this executable was built from a downloaded version of it,
// and otherwise nil.
func ownModule() *debug.Module {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return nil
	}
	for _, module := range append([]*debug.Module{&info.Main}, info.Deps...) {
		if module.Path == modulePath && module.Sum != "" && module.Replace == nil {
			return module
		}
	}
	return nil
}

// download fetches the module and returns its folder. The gate is built there as the main module,
// because go install would stamp the version into it and make it differ from a checkout's.
func download(ctx context.Context, module *debug.Module) (string, error) {
	if _, err := exec.LookPath("go"); err != nil {
		return "", errNoGo
	}
	command := exec.CommandContext(ctx, "go", "mod", "download", "-json", module.Path+"@"+module.Version)
	command.Dir = os.TempDir()
	// The executable's own record of the sum is checked below, so a private module needs no
	// GOPRIVATE.
	command.Env = append(os.Environ(), "GOFLAGS=-mod=mod", "GOWORK=off", "GONOSUMDB="+module.Path)
	out, runErr := command.Output()
	var result struct{ Dir, Sum, Error string }
	switch err := json.Unmarshal(out, &result); {
	case err != nil:
		return "", fmt.Errorf("go mod download: %w", errors.Join(runErr, err))
	case result.Error != "":
		return "", fmt.Errorf("go mod download: %s; install imgtool again", result.Error)
	case result.Sum != module.Sum:
		return "", fmt.Errorf("%s@%s is not the source that this imgtool was built from; install imgtool again", module.Path, module.Version)
	}
	return result.Dir, nil
}
