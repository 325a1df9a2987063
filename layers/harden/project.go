package harden

import (
	"cmp"
	"path"
)

// chooseProject lets destructive git commands work in a repository that the image has as its
// working folder. It changes no policy that someone chose.
func (j *job) chooseProject(mayChange bool) {
	folder := j.tree.Resolve(j.workDir()).End
	isRepository := j.tree.Resolve(path.Join(folder, ".git")).File != nil
	switch {
	case folder == "/" || j.policy.InWorkspace(folder) || !isRepository && j.policy.InWorkspace(path.Join(folder, "any")):
	case isRepository && mayChange:
		j.policy.Git.Project = folder
		j.note("the working folder %s is a repository, so the policy's git.project lets destructive git commands work there", folder)
	default:
		j.note("destructive git commands, such as reset --hard, won't work in the working folder %s; "+
			"to allow them, name it as git.project in a policy", folder)
	}
}

// moveCaches puts the user's cache in a workspace, since tools such as uv run git reset --hard
// there. A cache that the image has filled, say with browsers or models, stays where it is.
func (j *job) moveCaches() {
	if len(j.policy.Git.Workspaces) == 0 {
		return
	}
	const all, uv = "XDG_CACHE_HOME", "UV_CACHE_DIR"
	moved := path.Join(j.policy.Git.Workspaces[0], ".cache")
	home := path.Join("/", cmp.Or(j.env("HOME"), j.user.Home), ".cache")
	switch {
	case j.env(all) == "" && len(j.tree.Names(home)) == 0:
		j.setEnv(all, moved)
		j.note("set %s to %s, since tools such as uv need destructive git commands in their cache", all, moved)
	case j.env(uv) == "" && !j.policy.InWorkspace(path.Join(cmp.Or(j.env(all), home), "uv")):
		j.setEnv(uv, path.Join(moved, "uv"))
		j.note("set %s to %s, since uv needs destructive git commands in its cache", uv, j.env(uv))
	}
	if own := j.env(uv); own != "" && !j.policy.InWorkspace(own) {
		j.note("uv's git dependencies won't work, since %s is %s, which is in no workspace", uv, own)
	}
}
