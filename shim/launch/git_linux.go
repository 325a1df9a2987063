package launch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/imgtool/imgtool/shim/gate"
)

// commandTimeout is far more than git --version takes even under emulation on a busy machine.
const commandTimeout = 20 * time.Second

// checkPath checks that the git that a shell would find is the shim.
func checkPath() *Refusal {
	const remedy = "put " + gate.Bin + " first on PATH"
	if _, exported := os.LookupEnv("BASH_FUNC_git%%"); exported {
		return refuse(CheckPath, "unset BASH_FUNC_git%%",
			"the environment defines git as a bash function, which comes before PATH")
	}
	path := os.Getenv("PATH")
	for _, folder := range filepath.SplitList(path) {
		if !filepath.IsAbs(folder) {
			return refuse(CheckPath, remedy,
				"PATH has the relative entry %q before the shim, so git depends on the current folder", folder)
		}
		found, err := exec.LookPath(folder + "/git")
		if err != nil {
			continue
		}
		if !sameFile(found, gate.Shim) {
			return refuse(CheckPath, remedy, "git on PATH is %s, not the shim %s", found, gate.Shim)
		}
		return nil
	}
	return refuse(CheckPath, remedy, "there is no git on PATH %q", path)
}

func checkRealGit(git string) *Refusal {
	const remedy = "install git there, or name it in the policy's git.real (imgtool harden finds it)"
	if sameFile(git, gate.Shim) {
		return refuse(CheckRealGit, remedy, "%s is the shim itself", git)
	}
	version, err := commandOutput(git, "--version")
	if err != nil {
		return refuse(CheckRealGit, remedy, "%s does not run: %v", git, err)
	}
	if !strings.HasPrefix(version, "git version ") {
		return refuse(CheckRealGit, remedy, "%s is not git: --version prints %.80q", git, version)
	}
	return nil
}

// commandOutput runs a program and returns its output. It uses neither the streams nor the folder
// of the container's command.
func commandOutput(name string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), commandTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir, cmd.WaitDelay = "/", commandTimeout
	out, err := cmd.Output()
	if ctx.Err() != nil {
		return "", fmt.Errorf("no answer in %v", commandTimeout)
	}
	if failed, ok := errors.AsType[*exec.ExitError](err); ok && len(failed.Stderr) > 0 {
		return "", fmt.Errorf("%w: %.300s", err, strings.TrimSpace(string(failed.Stderr)))
	}
	if startErr, ok := errors.AsType[*os.PathError](err); ok {
		return "", startErr.Err
	}
	return string(out), err
}

func sameFile(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(first, second)
}
