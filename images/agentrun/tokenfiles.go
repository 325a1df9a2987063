package agentrun

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// tokenPatterns match the files in which tools leave a token, from a home or a project's folder.
var tokenPatterns = []string{
	".git-credentials", ".gitconfig", ".gitmodules", ".lfsconfig", ".config/git/config", ".config/git/credentials",
	".config/gh/hosts.yml", ".netrc", ".npmrc", ".yarnrc.yml", ".pypirc", ".docker/config.json",
	".env", ".env.*", ".envrc",
}

// tokenFiles returns the files of a share to search for a token. The first is the share itself,
// which may be a file. To read every file would make each launch as slow as the share is large.
func tokenFiles(share string) []string {
	names := slices.Concat([]string{share}, gitConfigs(share), gitConfigs(filepath.Join(share, ".git")))
	for _, pattern := range tokenPatterns {
		// The share may be the tool's own folder, such as .config/gh.
		for more := true; more; _, pattern, more = strings.Cut(pattern, "/") {
			matches, _ := fs.Glob(os.DirFS(share), pattern) // fails only for a malformed pattern
			for _, match := range matches {
				names = append(names, filepath.Join(share, match))
			}
		}
	}
	return names
}

// gitConfigs returns the settings of a git directory, and of its submodules and linked worktrees at
// any depth.
func gitConfigs(gitDir string) (names []string) {
	for _, name := range []string{"config", "config.worktree", "credentials"} {
		names = append(names, filepath.Join(gitDir, name))
	}
	if !isGitDir(gitDir) {
		return names
	}
	for _, folder := range []string{"modules", "worktrees"} {
		_ = filepath.WalkDir(filepath.Join(gitDir, folder), func(name string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.IsDir() || !isGitDir(name) {
				return nil // what can't be read here is closed to the agent too
			}
			names = append(names, gitConfigs(name)...)
			return fs.SkipDir
		})
	}
	return names
}

func isGitDir(folder string) bool {
	_, err := os.Lstat(filepath.Join(folder, "HEAD"))
	return err == nil
}
