package harden

import (
	"path"
	"slices"

	"github.com/imgtool/imgtool/shim/gate"
)

// gateFolders are the folders of the image that the gate layer has entries for, parents first.
var gateFolders = []string{"/etc", path.Dir(gate.Profile), path.Dir(gate.Dir)}

// prepareGateFolders keeps the gate layer from breaking the image, and the image from weakening the
// gate.
func (j *job) prepareGateFolders() {
	if j.user.CanChange(j.tree.Resolve("/").File) {
		j.patch.folder("/", 0o755, 0, 0)
		j.note("/ was writable by the user, and is now root's")
	}
	for _, folder := range gateFolders {
		switch f := j.tree.Resolve(folder).File; {
		case f == nil || !f.Mode.IsDir():
		case f.Path != folder:
			// The gate's folder replaces the link, which would hide all that the link led to.
			j.patch.folder(folder, 0o755, 0, 0)
			for _, name := range j.tree.Names(folder) {
				j.patch.link(path.Join(folder, name), path.Join(f.Path, name))
			}
			j.note("%s led to %s, and is now a folder of links to the files there", folder, f.Path)
		case j.user.CanChange(f):
			j.note("%s was writable by the user, and is now root's", folder)
		}
	}
	if j.tree.Resolve(gate.Bin).End != gate.Bin {
		return
	}
	for _, name := range j.tree.Names(gate.Bin) {
		name = path.Join(gate.Bin, name)
		if !slices.ContainsFunc(gate.Files(), func(f gate.File) bool { return f.Path == name }) {
			j.patch.remove(name)
			j.note("removed %s, which is no part of this gate", name)
		}
	}
}
