package launch

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/landlock-lsm/go-landlock/landlock"
	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"

	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/internal/filerules"
	"github.com/imgtool/imgtool/shim/policy"
)

const (
	// writeFile needs Landlock's ABI 3. Under an earlier one, any file could be truncated.
	writeFile = ll.AccessFSWriteFile | ll.AccessFSTruncate
	// writeFolder includes Refer, without which git could move no object to another folder.
	writeFolder = writeFile | ll.AccessFSRefer | ll.AccessFSRemoveDir | ll.AccessFSRemoveFile |
		ll.AccessFSMakeDir | ll.AccessFSMakeReg | ll.AccessFSMakeSym | ll.AccessFSMakeSock |
		ll.AccessFSMakeFifo | ll.AccessFSMakeChar | ll.AccessFSMakeBlock
)

var usualDevices = []string{
	"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty", "/dev/console", "/dev/ptmx", "/dev/pts",
}

// restrictWrites applies files.writable to the entrypoint itself, irreversibly. Every command inherits
// the rules, and taking over PID 1 gains nothing.
func restrictWrites(files policy.Files) *Refusal {
	if files.Writable == nil {
		return nil
	}
	rules := []landlock.Rule{
		landlock.PathAccess(writeFile, usualDevices...).IgnoreIfMissing(),
		landlock.PathAccess(writeFolder, filerules.SharedMemory).IgnoreIfMissing(),
	}
	for _, folder := range files.Writable {
		// With its slash, the path is an error unless it is a folder.
		switch resolved, err := filepath.EvalSymlinks(folder + "/"); {
		case errors.Is(err, fs.ErrNotExist):
			warn("files.writable: ignoring %s, which does not exist", folder)
		case err != nil:
			return refuse(CheckFiles, "list only folders that the command's user can reach", "files.writable: %s: %v", folder, err)
		case resolved != filepath.Clean(folder):
			// An earlier command may have made that link.
			return refuse(CheckFiles, "remove the link, or list the folder that it leads to",
				"files.writable: %s leads through a link to %s", folder, resolved)
		default:
			rules = append(rules, landlock.PathAccess(writeFolder, resolved))
		}
	}
	config := landlock.Config{HandledAccessFS: writeFolder}
	if err := config.RestrictPaths(rules...); err != nil {
		return refuse(CheckFiles, "use Linux 6.2 or later with Landlock on, and allow its calls in the seccomp profile",
			"the kernel can't enforce files.writable: %v", err)
	}
	if name := os.Getenv(gate.EnvToolgap); !writable(name) || !filerules.Allow(files, name) {
		_ = os.Setenv(gate.EnvToolgap, filepath.Join(filerules.SharedMemory, "toolgap.jsonl"))
	}
	return nil
}
