package proofs

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/internal/filerules"
	"github.com/imgtool/imgtool/shim/internal/toolgap"
	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/shim/receipt"
)

// toolgap shows that a denial's record is complete and holds no credential, and that the
// container's own log is writable. It writes nothing to that log.
func (fx *fixture) toolgap(ctx context.Context, _ receipt.Requirement, proof *receipt.Proof) error {
	const password, refspec = "not-a-secret", "HEAD:refs/heads/main"
	// A scratch folder's git speaks no HTTP, so not even a broken shim would dial this.
	args := []string{"push", "https://proof:" + password + "@example.com/scratch.git", refspec}
	s := fx.scratch(ctx, fx.anywhere())
	denial := s.runPathGit(args...)
	if s.err != nil {
		return s.err
	}
	text, record := readLog(s.toolgapFile())
	proof.Command, proof.Output = commandLine("git", args), truncate(denial.output+"\n"+text)

	_, timeErr := time.Parse(time.RFC3339, record.TS)
	whole := record.Kind == toolgap.KindGitDeny && record.Rule == string(policy.PushProtected) &&
		record.Cwd == s.path("work") && slices.Contains(record.Argv, refspec) && timeErr == nil
	proof.Observed["record"] = either(whole, "complete", "missing or incomplete")
	proof.Observed["credential"] = either(strings.Contains(text+denial.output, password), "shown", "redacted")
	proof.Observed["log"] = "writable"
	if err := checkLog(os.Getenv(gate.EnvToolgap)); err != nil {
		proof.Observed["log"] = gate.EnvToolgap + ": " + err.Error()
	} else if !filerules.Allow(fx.rules, os.Getenv(gate.EnvToolgap)) {
		proof.Observed["log"] = gate.EnvToolgap + ": outside files.writable"
	}
	return nil
}

// readLog returns a log's text, and its record if it holds exactly one.
func readLog(name string) (string, toolgap.Record) {
	var record toolgap.Record
	text, err := os.ReadFile(name)
	if err != nil || json.Unmarshal(text, &record) != nil {
		return string(text), toolgap.Record{}
	}
	return string(text), record
}

func checkLog(name string) error {
	if name == "" {
		return errors.New("not set")
	}
	info, err := os.Stat(name)
	switch {
	case errors.Is(err, os.ErrNotExist):
		return unix.Access(filepath.Dir(name), unix.W_OK|unix.X_OK)
	case err != nil:
		return err
	case info.IsDir() || name == os.DevNull:
		return errors.New("not a file")
	}
	return unix.Access(name, unix.W_OK)
}

func either(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}
