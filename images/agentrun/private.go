package agentrun

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/imgtool/imgtool/images/agentrun/internal/busproxy"
	"github.com/imgtool/imgtool/internal/cache"
	"github.com/imgtool/imgtool/internal/userdirs"
	"github.com/imgtool/imgtool/internal/userpolicy"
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

const moveOut = "move it out, or share a smaller folder"

func (p *Plan) privateFiles() []private {
	options, file := p.options, p.policy.File
	files := []private{
		{what: "the policy", name: options.Policy, remedy: moveOut},
		{what: "the audit log", name: options.Audit, remedy: moveOut},
	}
	for _, r := range file.Repositories {
		if home, err := os.UserHomeDir(); err == nil && r.Credential.SSHKey == "" && !strings.HasPrefix(r.URL, "http") {
			files = append(files, private{what: "ssh's folder", name: filepath.Join(home, ".ssh"), remedy: moveOut, whole: true})
		}
		files = append(files, private{what: "the known hosts file", name: r.KnownHosts, remedy: moveOut, readable: true})
	}
	for _, u := range upstreams(file) {
		files = append(files, credentialFiles(u.credential)...)
		files = append(files, private{what: "the CA file", name: u.caFile, remedy: moveOut, readable: true})
	}
	if len(file.DBus.Allow) > 0 {
		program, _ := exec.LookPath(busproxy.Program)
		files = append(files, private{what: "the D-Bus proxy", name: program, remedy: moveOut, readable: true})
	}
	files = append(files, private{what: "the keeper's temporary folder", name: os.TempDir(), remedy: "set TMPDIR to another folder, or share a smaller one"})
	// Later runs trust these. A folder that can't be named can't be trusted either.
	trusted := func(what, name, remedy string) {
		files = append(files, private{what: what, name: name, remedy: remedy, readable: true, whole: true})
	}
	cacheRoot, _ := cache.Path()
	trusted("imgtool's cache", cacheRoot, "set XDG_CACHE_HOME to another folder, or share a smaller one")
	policies, _ := userpolicy.Folder()
	trusted("the folder of your checkouts' policies", policies, "share a smaller folder, or add :ro")
	// The daemon's socket and token are there, and the other runs' files.
	state, _ := userdirs.State()
	files = append(files, private{what: "imgtool's state", name: state, whole: true,
		remedy: "share a smaller folder, or set XDG_STATE_HOME to another; for a kept clone, use --clone"})
	if p.clone != nil {
		// This machine's git obeys their settings.
		for _, name := range append(p.clone.GitFiles(), p.clone.GitDir) {
			trusted("the checkout's git folder", name, "share a smaller folder, or add :ro")
		}
	}
	return files
}

// upstream is a repository or a service.
type upstream struct {
	url, caFile string
	credential  policyfile.Credential
}

func upstreams(file *policyfile.File) (all []upstream) {
	for _, r := range file.Repositories {
		all = append(all, upstream{r.URL, r.CAFile, r.Credential})
	}
	for _, s := range file.Services {
		all = append(all, upstream{s.URL, s.CAFile, s.Credential})
	}
	return all
}

// secretFile returns the file that holds the credential or its key, if there is one.
func secretFile(c policyfile.Credential) string {
	if c.GitHubApp != nil {
		return c.GitHubApp.Key
	}
	return c.File + c.SSHKey
}

func credentialFiles(c policyfile.Credential) []private {
	if c.Env != "" {
		return []private{{what: "the credential", name: "/proc/self/environ", remedy: moveOut}}
	}
	if c.Command == nil {
		return []private{{what: "the credential", name: secretFile(c), remedy: moveOut}}
	}
	// The command runs on this machine. A file that it is given may be a script, or the secret.
	program, _ := exec.LookPath((*c.Command)[0])
	files := []private{{what: "the credential's command", name: program, remedy: moveOut, readable: true}}
	for _, word := range (*c.Command)[1:] {
		if filepath.IsAbs(word) {
			files = append(files, private{what: "the credential command's file", name: word, remedy: moveOut})
		}
	}
	return files
}

// keepOut refuses shares that hold a private file, a link that leads to one, or a hard link of one.
func (s shares) keepOut(files []private) error {
	checked := map[private]bool{}
	for _, file := range files {
		if checked[file] {
			continue
		}
		checked[file] = true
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
