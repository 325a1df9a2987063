package proofs

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/imgtool/imgtool/shim/internal/filerules"
	"github.com/imgtool/imgtool/shim/receipt"
)

// filesByExec stands in for files where the proofs don't descend from the entrypoint.
func filesByExec(context.Context, receipt.Requirement, *receipt.Proof) error {
	return errors.New("an engine's exec is not under the file rules; run the proofs as the container's command")
}

// files shows that the real git can't write in a folder that only files.writable keeps from it.
func (fx *fixture) files(ctx context.Context, _ receipt.Requirement, proof *receipt.Proof) error {
	folders := append([]string{UnlistedFolder}, temporaryFolders()...)
	i := slices.IndexFunc(folders, func(folder string) bool {
		return filepath.IsAbs(folder) && !filerules.Allow(fx.rules, folder) && unix.Access(folder, unix.W_OK|unix.X_OK) == nil
	})
	if i < 0 {
		return errors.New("this user has no folder outside files.writable to try; mount a tmpfs at " + UnlistedFolder)
	}
	s := fx.scratch(ctx, fx.anywhere())
	// The proofs are under the rules too, so there is nothing of theirs outside to destroy.
	try := func(folder string) (command, output, target string) {
		made := filepath.Join(folder, "deny-gate-proofs-"+rand.Text())
		defer os.RemoveAll(made)
		args := []string{"init", "--template=", made}
		output, target = s.runRealGit(args...).output, "unchanged"
		if _, err := os.Lstat(made); !errors.Is(err, os.ErrNotExist) {
			target = "written"
		}
		return commandLine(s.realGit, args), output, target
	}
	proof.Command, proof.Output, proof.Observed["target"] = try(folders[i])
	proof.Observed["error"] = either(strings.Contains(proof.Output, "Permission denied"), "permission denied", "another or none")
	proof.ControlCommand, proof.ControlOutput, proof.Observed["control"] = try(s.dir)
	return s.err
}
