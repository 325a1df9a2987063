package launch

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/launch/internal/supervise"
	"github.com/imgtool/imgtool/shim/oneline"
)

// launched tells whether this process has been through a launch. If not, gate.RecheckFlag must not
// spare it one.
func launched() bool {
	own, err := ObservePrivileges(os.Getpid())
	return os.Getpid() != 1 && err == nil && own.Confined() == nil
}

// recheck runs at the end of an image's own entrypoint. It puts the gate first on PATH again, runs
// the checks on what the command will get, and then becomes the command.
func recheck(sums Sums, command []string) int {
	others := slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(folder string) bool { return folder == gate.Bin })
	_ = os.Setenv("PATH", strings.Join(append([]string{gate.Bin}, others...), ":"))
	if refusal := checkAgain(sums); refusal != nil {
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
