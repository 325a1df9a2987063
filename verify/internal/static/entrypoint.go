package static

import (
	"github.com/imgtool/imgtool/layers/startup"
	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/verify/internal/check"
)

const recheckRemedy = "have it start the command as " + gate.Entrypoint + " " + gate.RecheckFlag + " COMMAND"

func entrypoint(img *Image) []check.Result {
	switch args := img.config.Config.Entrypoint; {
	case len(args) == 0:
		return []check.Result{img.at(gate.Entrypoint, 0, fail(hardenAgain,
			"the config has no entrypoint, so %s never runs", gate.Entrypoint))}
	case args[0] != gate.Entrypoint:
		return []check.Result{img.at(gate.Entrypoint, 0, fail(hardenAgain+", which keeps your entrypoint after the gate's",
			"the config's entrypoint starts with %q, not with %s", args[0], gate.Entrypoint))}
	}
	var found []check.Result
	for _, h := range startup.FollowEntrypoint(img.ctx, img.tree, img.config.Config, img.user.Home).Handovers {
		found = append(found, img.handover(h)...)
	}
	return found
}

func (img *Image) handover(h startup.Handover) []check.Result {
	const remedy = recheckRemedy + "; imgtool harden does that where it can"
	who, path, layer := "the config's entrypoint or command", "", 0
	if h.Setter != nil {
		who, path, layer = h.Setter.Path, h.Setter.Path, h.Setter.PlacedBy
	}
	var finding check.Result
	switch {
	case h.Git != "":
		finding = img.at(path, layer, fail(remedy, "%s puts %s ahead of the shim before the command starts", who, h.Git))
	case h.Unknown:
		finding = img.at(path, layer, warn(remedy,
			"%s runs code or adds a folder that is known only at launch, so the command may get another git", who))
	case len(h.Definitions) > 0:
		finding = warn("remove the definition", "the entrypoint defines a git of its own, which the command may inherit")
	case h.Program != "":
		finding = warn("if that is the application, start it from CMD alone; if it runs the command, "+recheckRemedy,
			"the entrypoint may end in %s, and the image doesn't show which PATH that passes on", h.Program)
	default:
		return nil
	}
	return []check.Result{finding}
}
