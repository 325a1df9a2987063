package static

import (
	"io/fs"

	"github.com/imgtool/imgtool/layers/tree"
	"github.com/imgtool/imgtool/verify/internal/check"
)

func setuidFiles(img *Image) []check.Result {
	var found []check.Result
	// On a folder the bits only pass its group on.
	for _, f := range img.tree.Find(func(_ string, a tree.Access) bool {
		return a.Mode.IsRegular() && a.Mode&(fs.ModeSetuid|fs.ModeSetgid) != 0
	}) {
		bit := "setuid"
		if f.Mode&fs.ModeSetuid == 0 {
			bit = "setgid"
		}
		found = append(found, img.at(f.Path, f.AccessLayer, warn("clear the bit with chmod ug-s, or remove the file",
			"%s is %s", f.Path, bit)))
	}
	return found
}

func capabilityFiles(img *Image) []check.Result {
	var found []check.Result
	for _, f := range img.tree.Find(func(_ string, a tree.Access) bool { return a.Mode.IsRegular() && a.Capabilities }) {
		found = append(found, img.at(f.Path, f.AccessLayer, warn("clear them with setcap -r, or remove the file",
			"%s grants capabilities", f.Path)))
	}
	return found
}
