package cmdline

// IsBuiltin reports whether every git since 2.30 has the verb built in, so that no alias or
// program can stand in for it. For any other verb the installed git has to be consulted.
func IsBuiltin(verb string) bool {
	switch verb {
	case "add", "am", "annotate", "apply", "archive", "blame", "branch", "bundle", "cat-file", "check-attr",
		"check-ignore", "check-mailmap", "check-ref-format", "checkout", "checkout-index", "cherry", "cherry-pick",
		"clean", "clone", "column", "commit", "commit-graph", "commit-tree", "config", "count-objects", "credential",
		"credential-cache", "credential-cache--daemon", "credential-store", "describe", "diff", "diff-files",
		"diff-index", "diff-tree", "difftool", "fast-export", "fast-import", "fetch", "fetch-pack", "fmt-merge-msg",
		"for-each-ref", "for-each-repo", "format-patch", "fsck", "fsck-objects", "gc", "get-tar-commit-id", "grep",
		"hash-object", "help", "index-pack", "init", "init-db", "interpret-trailers", "log", "ls-files", "ls-remote",
		"ls-tree", "mailinfo", "mailsplit", "maintenance", "merge", "merge-base", "merge-file", "merge-index",
		"merge-ours", "merge-recursive", "merge-recursive-ours", "merge-recursive-theirs", "merge-subtree",
		"merge-tree", "mktag", "mktree", "multi-pack-index", "mv", "name-rev", "notes", "pack-objects", "pack-refs",
		"patch-id", "pickaxe", "prune", "prune-packed", "pull", "push", "range-diff", "read-tree", "rebase",
		"receive-pack", "reflog", "remote", "remote-ext", "remote-fd", "repack", "replace", "rerere", "reset",
		"restore", "rev-list", "rev-parse", "revert", "rm", "send-pack", "shortlog", "show", "show-branch",
		"show-index", "show-ref", "sparse-checkout", "stage", "stash", "status", "stripspace", "submodule--helper",
		"switch", "symbolic-ref", "tag", "unpack-file", "unpack-objects", "update-index", "update-ref",
		"update-server-info", "upload-archive", "upload-archive--writer", "upload-pack", "var", "verify-commit",
		"verify-pack", "verify-tag", "version", "worktree", "write-tree":
		return true
	}
	return false
}
