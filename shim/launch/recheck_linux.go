package launch

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/internal/process"
	"github.com/imgtool/imgtool/shim/launch/internal/supervise"
	"github.com/imgtool/imgtool/shim/oneline"
)

func putGateFirst() {
	others := slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(folder string) bool { return folder == gate.Bin })
	_ = os.Setenv("PATH", strings.Join(append([]string{gate.Bin}, others...), ":"))
}

// launched tells whether this process descends from the gate's entrypoint. If not, gate.RecheckFlag
// must not spare it a launch's checks.
func launched() bool {
	for pid := os.Getppid(); pid > 0; pid, _ = process.Parent(pid) {
		if sameFile(fmt.Sprintf("/proc/%d/exe", pid), gate.Entrypoint) {
			return true
		}
	}
	return false
}

// recheck runs where an image's own entrypoint hands over. It repeats the checks that depend on the
// variables, and then becomes the command.
func recheck(command []string) int {
	_, allowed, refusal := loadPolicy()
	if refusal = cmp.Or(refusal, checkPath(), checkDaemons(allowed)); refusal != nil {
		fmt.Fprintln(os.Stderr, oneline.Text(refusal.String()))
		return gate.ExitRefused
	}
	if len(command) == 0 {
		return 0 // as after exec "$@" with no arguments
	}
	code, err := supervise.Exec(command)
	warn("%v", err)
	return code
}
