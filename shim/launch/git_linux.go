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

// patience is far more than git --version takes even under emulation on a busy machine.
const patience = 20 * time.Second

// checkPath finds git as a shell would.
func checkPath() *Refusal {
	const remedy = "put " + gate.Bin + " first on PATH"
	if _, exported := os.LookupEnv("BASH_FUNC_git%%"); exported {
		return refuse(CheckPath, "unset BASH_FUNC_git%%", "the environment defines git as a bash function, which comes before PATH")
	}
	path := os.Getenv("PATH")
	for _, folder := range filepath.SplitList(path) {
		if !filepath.IsAbs(folder) {
			return refuse(CheckPath, remedy, "PATH has the relative entry %q before the shim, so git depends on the current folder", folder)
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
	version, err := output(git, "--version")
	if err != nil {
		return refuse(CheckRealGit, remedy, "%s does not run: %v", git, err)
	}
	if !strings.HasPrefix(version, "git version ") {
		return refuse(CheckRealGit, remedy, "%s is not git: --version prints %.80q", git, version)
	}
	return nil
}

// output runs a program away from the command's streams and folder.
func output(name string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir, cmd.WaitDelay = "/", patience
	out, err := cmd.Output()
	if ctx.Err() != nil {
		return "", fmt.Errorf("no answer in %v", patience)
	}
	if failed, ok := errors.AsType[*exec.ExitError](err); ok && len(failed.Stderr) > 0 {
		return "", fmt.Errorf("%w: %.300s", err, strings.TrimSpace(string(failed.Stderr)))
	}
	if unstarted, ok := errors.AsType[*os.PathError](err); ok {
		return "", unstarted.Err
	}
	return string(out), err
}

func sameFile(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(first, second)
}
