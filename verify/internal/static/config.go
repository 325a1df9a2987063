package static

import (
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/imgtool/imgtool/internal/paths"
	"github.com/imgtool/imgtool/layers/tree"
	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/keeper/link"
	"github.com/imgtool/imgtool/verify/internal/check"
)

const preloadFile = "/etc/ld.so.preload"

func pathOrder(img *Image) []check.Result {
	const remedy = "add folders at the end, as in ENV PATH=$PATH:/more, or " + hardenAgain
	values := img.env("PATH")
	if len(values) == 0 {
		return []check.Result{img.at(gate.Bin, 0, fail(hardenAgain, "the config sets no PATH, so %s is not on it", gate.Bin))}
	}
	var found []check.Result
	for _, value := range values {
		if first, _, _ := strings.Cut(value, ":"); strings.TrimRight(first, "/") != gate.Bin {
			found = append(found, img.at(gate.Bin, 0, fail(remedy, "the config's PATH starts with %q, not with %s", first, gate.Bin)))
		}
	}
	return found
}

func nonRootUser(img *Image) []check.Result {
	const remedy = "name a numeric user, as in USER 1000:1000, or " + hardenAgain
	spec := img.config.Config.User
	name, group, _ := strings.Cut(spec, ":")
	passwd := img.tree.Resolve(tree.PasswdFile)
	switch {
	case img.userErr != nil:
		return []check.Result{img.at(tree.PasswdFile, passwd.Layer, fail(remedy, "the config's user is %q: %v", spec, img.userErr))}
	case name == "":
		return []check.Result{fail(remedy, "the config names no user, so the image runs as root")}
	case img.user.UID == 0 && (name == "root" || name == "0"):
		return []check.Result{fail(remedy, "the config's user is root")}
	case img.user.UID == 0:
		return []check.Result{img.at(tree.PasswdFile, passwd.Layer, fail(remedy,
			"the config's user, %q, is root under another name", spec))}
	}
	var found []check.Result
	for _, file := range []string{tree.PasswdFile, tree.GroupFile} {
		if dispute := img.tree.Resolve(file).Dispute; dispute != nil {
			found = append(found, img.disputed(file, dispute))
		}
	}
	// A container that is started again looks a name up again, in the files as its user left them.
	if _, err := strconv.Atoi(name); err != nil {
		found = append(found, img.checkReadOnly(tree.PasswdFile)...)
	}
	if _, err := strconv.Atoi(group); err != nil {
		found = append(found, img.checkReadOnly(tree.GroupFile)...)
	}
	return found
}

// runtimeMounts are where runtimes mount something of their own, through any link.
var runtimeMounts = []string{"/dev", "/proc", "/sys", "/run/secrets", "/run/.containerenv", "/etc/hosts", "/etc/hostname", "/etc/resolv.conf"}

func volumes(img *Image) []check.Result {
	var found []check.Result
	for _, volume := range slices.Sorted(maps.Keys(img.config.Config.Volumes)) {
		// Docker cleans the path before it follows links.
		for _, form := range slices.Compact([]string{path.Clean("/" + volume), "/" + strings.TrimPrefix(volume, "/")}) {
			found = append(found, img.checkMount(form, "the volume "+volume, "rebuild the image without that VOLUME, or with one for a narrower folder")...)
		}
	}
	for _, mount := range runtimeMounts {
		found = append(found, img.checkMount(mount, "the runtime's mount at "+mount, "keep the gate and git clear of "+mount)...)
	}
	return found
}

func (img *Image) checkMount(mount, what, remedy string) []check.Result {
	route := img.tree.Resolve(mount)
	// Where runtimes disagree, a link in one's tree may lead anywhere.
	if route.Dispute != nil {
		return []check.Result{img.disputed(mount, route.Dispute)}
	}
	layer := 0
	if slices.ContainsFunc(route.Steps, (*tree.File).IsLink) {
		layer = route.Layer
	}
	guarded := []string{gate.Dir, gate.Profile, gate.PolicyFile}
	if img.Policy != nil {
		git := img.tree.Resolve(img.Policy.Git.Real)
		guarded = append(guarded, git.End)
		for _, step := range git.Steps {
			if step.IsLink() {
				guarded = append(guarded, step.Path)
			}
		}
	}
	for _, name := range guarded {
		if paths.Within(name, route.End) || paths.Within(route.End, gate.Dir) {
			return []check.Result{img.at(name, layer, fail(remedy, "%s covers %s", what, max(name, route.End)))}
		}
	}
	return nil
}

func environment(img *Image) []check.Result {
	const remove = "rebuild the image without it; a launcher can still set it"
	var found []check.Result
	for _, entry := range img.config.Config.Env {
		switch name, value, _ := strings.Cut(entry, "="); {
		case strings.HasPrefix(name, gate.EnvEgress), strings.HasPrefix(name, link.EnvAddress):
			found = append(found, fail(remove, "the config sets %s, which only a launcher may decide", name))
		case name == "BASH_FUNC_git%%", name == "BASH_FUNC_git()":
			found = append(found, fail(remove, "the config sets %s, a function that bash runs in place of the shim", name))
		case value != "" && (name == "LD_PRELOAD" || name == "LD_AUDIT"):
			found = append(found, warn(remove, "the config sets %s, and such a library can send a shell's calls of git past the shim", name))
		}
	}
	if f := img.tree.Resolve(preloadFile).File; f != nil && f.Size > 0 {
		found = append(found, img.at(preloadFile, f.PlacedBy, warn("remove the file",
			"%s names a library, which can send a shell's calls of git past the shim", preloadFile)))
	}
	if values := img.env(gate.EnvToolgap); img.Gate != 0 && (len(values) == 0 || slices.Contains(values, "")) {
		found = append(found, warn(hardenAgain, "the config doesn't set %s, so denials are not recorded", gate.EnvToolgap))
	}
	return found
}
