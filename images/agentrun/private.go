package agentrun

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/imgtool/imgtool/internal/cache"
	"github.com/imgtool/imgtool/shim/policyfile"
)

// private is a path of this machine that the command must not reach.
type private struct {
	what, name, remedy string
	// readable is set if a read-only mount may hold it.
	readable bool
	// whole is set for a folder of which no part may be shared either.
	whole bool
}

func privateFiles(options Options, repositories []policyfile.Repository) []private {
	const move = "move it out, or share a smaller folder"
	files := []private{
		{what: "the policy", name: options.Policy, remedy: move},
		{what: "the audit log", name: options.Audit, remedy: move},
	}
	for _, r := range repositories {
		credential := private{what: "the credential", name: r.Credential.File + r.Credential.SSHKey, remedy: move}
		if r.Credential.Env != "" {
			credential.name = "/proc/self/environ"
		} else if home, err := os.UserHomeDir(); err == nil && credential.name == "" && !strings.HasPrefix(r.URL, "http") {
			credential.what, credential.name, credential.whole = "ssh's folder", filepath.Join(home, ".ssh"), true
		}
		files = append(files, credential,
			private{what: "the CA file", name: r.CAFile, remedy: move, readable: true},
			private{what: "the known hosts file", name: r.KnownHosts, remedy: move, readable: true})
	}
	files = append(files, private{what: "the keeper's temporary folder", name: os.TempDir(), remedy: "set TMPDIR to another folder, or share a smaller one"})
	if root, err := cache.Path(); err == nil {
		files = append(files, private{what: "imgtool's cache", name: root, remedy: "set XDG_CACHE_HOME to another folder, or share a smaller one", readable: true, whole: true})
	}
	return files
}

// keepOut refuses shares that hold a private file, a link that leads to one, or a hard link of one.
func (s shares) keepOut(files []private) error {
	for _, file := range files {
		for _, share := range s.all() {
			if file.name == "" || file.readable && share.ReadOnly {
				continue
			}
			place := "the mount"
			if share.Own {
				place = "the workspace"
			}
			if reaches(file.name, share.Source) || file.whole && reaches(share.Source, file.name) {
				return fmt.Errorf("%s %q would be in the agent's reach through %s %q; %s", file.what, file.name, place, share.Source, file.remedy)
			}
			if other := hardLink(file.name, share.Source); other != "" {
				return fmt.Errorf("%s %q would be in the agent's reach through its hard link %q in %s; remove that link", file.what, file.name, other, place)
			}
		}
	}
	return nil
}

// hardLink returns a hard link of the file in the share. It searches only if the file has any.
func hardLink(name, share string) (found string) {
	file, err := os.Stat(name)
	if err != nil || !file.Mode().IsRegular() {
		return ""
	}
	if stat, ok := file.Sys().(*syscall.Stat_t); ok && stat.Nlink < 2 {
		return ""
	}
	_ = filepath.WalkDir(share, func(other string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if info, err := entry.Info(); err == nil && os.SameFile(info, file) {
				found = other
				return filepath.SkipAll
			}
		}
		return nil
	})
	return found
}
