package launch

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/launch/internal/mounts"
)

// Sums holds the SHA-256, in hexadecimal, of the gate's files other than the entrypoint.
type Sums struct {
	Shim, Proofs, Keeper, Profile, Client, SSH, Page string
}

const gateRemedy = "build or harden the image again; to mount the gate, mount " + gate.Dir + " and " + gate.Profile +
	" read-only from imgtool layer --extract"

// checkShim checks the shim's sum and then runs its self-test, so that an altered shim never runs.
func checkShim(sum string) *Refusal {
	if err := checkProgram(gate.Shim, sum); err != nil {
		return refuse(CheckShim, gateRemedy, "%v", err)
	}
	if _, err := commandOutput(gate.Shim, gate.SelfTestFlag); err != nil {
		return refuse(CheckSelfTest, gateRemedy, "git %s: %v", gate.SelfTestFlag, err)
	}
	return nil
}

// checkGateFiles checks that the gate's other files are genuine, and that no mount makes one
// writable. It hashes the programs only when they are mounted. Baked into the image they
// are covered by its digest, and reading them would slow every launch.
func checkGateFiles(sums Sums, table mounts.Table) *Refusal {
	if err := cmp.Or(checkFile(gate.Profile, sums.Profile), checkFile(gate.Page, sums.Page)); err != nil {
		return refuse(CheckGateFiles, gateRemedy, "%v", err)
	}
	for _, file := range append(gate.Files(), gate.File{Path: gate.PolicyFile}) {
		if path := writableMountPath(file.Path, table); path != "" {
			return refuse(CheckGateFiles, "mount it read-only", "%s is mounted so that the command could change it", path)
		}
	}
	checkIfMounted := func(name, sum string) func() *Refusal {
		return func() *Refusal {
			if table.MountPoint(name) == "/" && table.MountPoint(gate.Entrypoint) == "/" {
				return nil
			}
			if err := checkProgram(name, sum); err != nil {
				return refuse(CheckGateFiles, gateRemedy, "%v", err)
			}
			return nil
		}
	}
	return firstRefusal(checkIfMounted(gate.Proofs, sums.Proofs), checkIfMounted(gate.Keeper, sums.Keeper),
		checkIfMounted(gate.Client, sums.Client), checkIfMounted(gate.SSH, sums.SSH))
}

// writableMountPath returns the mounted file, or the folder above it in the same mount, that this
// user could write or make writable. It skips the image's own files, which imgtool verify checks.
func writableMountPath(name string, table mounts.Table) string {
	point := table.MountPoint(name)
	if point == "/" {
		return ""
	}
	for name = mounts.Resolve(name); len(name) >= len(point); name = filepath.Dir(name) {
		var file unix.Stat_t
		var mount unix.Statfs_t
		if unix.Stat(name, &file) != nil || unix.Statfs(name, &mount) != nil || mount.Flags&unix.ST_RDONLY != 0 {
			continue
		}
		if int(file.Uid) == os.Getuid() || unix.Access(name, unix.W_OK) == nil {
			return name
		}
	}
	return ""
}

func checkProgram(name, sum string) error {
	if err := checkFile(name, sum); err != nil {
		return err
	}
	if unix.Access(name, unix.X_OK) != nil {
		return fmt.Errorf("%s is not executable", name)
	}
	return nil
}

func checkFile(name, sum string) error {
	if sum == "" {
		return fmt.Errorf("this entrypoint was not built as part of a gate layer, so it can't recognise %s", name)
	}
	// A link is refused even to the right bytes: its target may lie where the command can write.
	info, err := os.Lstat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%s is missing", name)
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is not a regular file", name)
	}
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, file); err != nil {
		return err
	}
	if hex.EncodeToString(hash.Sum(nil)) != sum {
		return fmt.Errorf("%s is not the file that this gate was built with", name)
	}
	return nil
}
