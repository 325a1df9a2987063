package worktrees

import (
	"os"
	"path/filepath"
	"slices"
)

// maxFolders bounds the search of a share, so that a large one doesn't slow the launch.
const maxFolders = 2000

// FindGitDirs returns the git folders at or below a folder, the nearest first. It follows no link.
func FindGitDirs(share string) (found []string) {
	queue := []string{share}
	for i := 0; i < min(len(queue), maxFolders); i++ {
		entries, _ := os.ReadDir(queue[i])
		has := func(name string) bool {
			return slices.ContainsFunc(entries, func(entry os.DirEntry) bool { return entry.Name() == name })
		}
		isGitDir := has("HEAD") && has("objects") && has("refs")
		if isGitDir {
			found = append(found, queue[i])
		}
		for _, entry := range entries {
			switch name := filepath.Join(queue[i], entry.Name()); {
			case !entry.IsDir() || entry.Name() == "node_modules" || isGitDir && entry.Name() != "modules":
			case entry.Name() == ".git":
				queue = slices.Insert(queue, i+1, name)
			default:
				queue = append(queue, name)
			}
		}
	}
	return found
}
