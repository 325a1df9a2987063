package static

import (
	"github.com/imgtool/imgtool/layers/startup"
	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/verify/internal/check"
)

func loginShell(img *Image) []check.Result {
	var found []check.Result
	for _, shell := range startup.Follow(img.ctx, img.tree, img.config.Config, img.user.Home) {
		if script := shell.Setter; shell.Unknown {
			found = append(found, img.at(script.Path, script.PlacedBy, warn(
				"end that script with . "+gate.Profile+", or "+hardenAgain,
				"%s runs code or adds a folder that only a running shell knows, so another git may come first", script.Path)))
		} else if shell.Git != "" {
			found = append(found, img.at(script.Path, script.PlacedBy, fail("add folders at the end of PATH there, end that script with . "+gate.Profile+", or "+hardenAgain,
				"%s puts %s ahead of the shim", script.Path, shell.Git)))
		}
		for _, d := range shell.Definitions {
			finding := warn("remove the definition, or check that it calls git by that name alone", "%s defines a git of its own, which a shell runs in place of the shim", d.Script.Path)
			if d.ByPath {
				finding.Status = check.Fail
			}
			found = append(found, img.at(d.Script.Path, d.Script.PlacedBy, finding))
		}
		for _, script := range shell.Unread {
			found = append(found, img.unread(script))
		}
		if shell.TooLong != "" {
			found = append(found, img.at(shell.TooLong, 0, fail("shorten them",
				"the scripts that start with %s are too long to follow", shell.TooLong)))
		}
	}
	return found
}

func (img *Image) unread(script startup.Unread) check.Result {
	if script.Err == nil {
		return img.disputed(script.Name, script.Route.Dispute)
	}
	img.recordSourceError(script.Err)
	return img.at(script.Name, script.Route.File.PlacedBy, warn("check the script yourself",
		"%s was not read: %v", script.Name, script.Err))
}
