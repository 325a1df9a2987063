package static

import (
	"debug/elf"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"github.com/imgtool/imgtool/layers"
	"github.com/imgtool/imgtool/layers/tree"
	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/verify/internal/check"
)

var machines = map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64}

// findGate returns the layer that the label names. If that is no gate it returns the topmost one
// that looks like a gate, so that the other checks can still say what else is wrong.
func findGate(img *Image) int {
	topmost := 0
	for i, layer := range slices.Backward(img.tree.Layers) {
		if !layer.IsGate() {
			continue
		}
		if layer.DiffID.String() == img.config.Config.Labels[layers.LabelGate] {
			return i + 1
		}
		topmost = max(topmost, i+1)
	}
	return topmost
}

// gateEntries returns the gate layer's files. An earlier release's gate may have fewer than
// today's.
func (img *Image) gateEntries() []*tree.Entry {
	var entries []*tree.Entry
	for _, file := range gate.Files() {
		if e := img.tree.Layers[img.Gate-1].File(file.Path); e != nil {
			entries = append(entries, e)
		}
	}
	return entries
}

func gateLayer(img *Image) []check.Result {
	if img.Gate == 0 {
		return []check.Result{img.at(gate.Dir, 0, fail(hardenAgain, "no layer holds %s and %s", gate.Shim, gate.Entrypoint))}
	}
	diffID, label := img.tree.Layers[img.Gate-1].DiffID.String(), img.config.Config.Labels[layers.LabelGate]
	if label != diffID {
		return []check.Result{img.at(gate.Dir, img.Gate, fail(hardenAgain,
			"the gate layer is %s, and the label %s says %q", diffID, layers.LabelGate, label))}
	}
	return nil
}

func gateArchitecture(img *Image) []check.Result {
	platform := img.config.OS + "/" + img.config.Architecture
	want, known := machines[img.config.Architecture]
	if !known || img.config.OS != "linux" {
		return []check.Result{img.at(gate.Dir, img.Gate, fail("use a linux/amd64 or linux/arm64 image",
			"the image is for %s, for which there is no gate", platform))}
	}
	var found []check.Result
	for _, e := range img.gateEntries() {
		// A script has no architecture. The check of the layer's origin decides whether it is a
		// gate at all.
		if got := elf.Machine(e.Machine); got != want && got != elf.EM_NONE {
			found = append(found, img.at(e.Name, img.Gate, fail(hardenAgain,
				"%s is a program for %s, and the image is for %s", e.Name, architectureOf(got), platform)))
		}
	}
	return found
}

func architectureOf(machine elf.Machine) string {
	for name, m := range machines {
		if m == machine {
			return name
		}
	}
	return machine.String()
}

func gateFiles(img *Image) []check.Result {
	var found []check.Result
	entries := img.gateEntries()
	for _, e := range entries {
		found = append(found, img.checkIntact(e)...)
	}
	// The folder is first on PATH, so anything else in it shadows a program that git or the agent
	// runs.
	for _, name := range img.tree.Names(gate.Bin) {
		name = path.Join(gate.Bin, name)
		if !slices.ContainsFunc(entries, func(e *tree.Entry) bool { return e.Name == name }) {
			route := img.tree.Resolve(name)
			if route.Dispute != nil {
				found = append(found, img.disputed(name, route.Dispute))
			} else if layer := placedBy(route, name); layer != img.Gate {
				found = append(found, img.at(name, layer, fail(fixLayerRemedy,
					"%s is no part of the gate, and shadows every other program of that name", name)))
			}
		}
	}
	return found
}

func placedBy(route tree.Route, name string) int {
	if i := slices.IndexFunc(route.Steps, func(f *tree.File) bool { return f.Path == name }); i >= 0 {
		return route.Steps[i].PlacedBy
	}
	return route.Layer
}

// checkIntact checks that a container sees the gate layer's own file.
func (img *Image) checkIntact(e *tree.Entry) []check.Result {
	f, found := img.directFile(e.Name)
	switch {
	case f == nil:
		return found
	case f.PlacedBy != f.Layer || img.tree.Layers[f.Layer-1].DiffID != img.tree.Layers[img.Gate-1].DiffID:
		return []check.Result{img.at(e.Name, f.PlacedBy, fail(fixLayerRemedy, "%s is replaced", e.Name))}
	case f.Access != e.Access:
		return []check.Result{img.at(e.Name, f.AccessLayer, fail(fixLayerRemedy,
			"%s is changed through a hard link, to %s", e.Name, describe(f)))}
	}
	if path.Dir(e.Name) == gate.Bin {
		return img.checkUsable(e.Name, tree.Read|tree.Run)
	}
	return img.checkUsable(e.Name, tree.Read)
}

// directFile returns the regular file at a path that has no link in it, or why there is none.
func (img *Image) directFile(name string) (*tree.File, []check.Result) {
	route := img.tree.Resolve(name)
	var fault check.Result
	switch link := slices.IndexFunc(route.Steps, (*tree.File).IsLink); {
	case route.Dispute != nil:
		fault = img.disputed(name, route.Dispute)
	case link >= 0:
		f := route.Steps[link]
		fault = img.at(name, f.PlacedBy, fail(fixLayerRemedy, "%s is redirected: %s is a link to %s", name, f.Path, f.Target))
	case route.File == nil && (img.Gate == 0 || route.Layer <= img.Gate):
		fault = img.at(name, 0, fail(hardenAgain, "%s is missing", name))
	case route.File == nil:
		fault = img.at(name, route.Layer, fail(fixLayerRemedy, "%s is removed", name))
	case !route.File.Mode.IsRegular():
		fault = img.at(name, route.Layer, fail(fixLayerRemedy, "%s is replaced by something that is not a regular file", name))
	default:
		return route.File, nil
	}
	return nil, []check.Result{fault}
}

func (img *Image) checkUsable(name string, want fs.FileMode) []check.Result {
	for _, u := range img.users {
		if f := img.tree.Resolve(name).ClosedTo(u, want); f != nil {
			return []check.Result{img.at(f.Path, f.AccessLayer, fail("give it mode 0755 in that layer",
				"%s is closed to user %s: it has %s", f.Path, u, describe(f)))}
		}
	}
	return nil
}

func gateWritable(img *Image) []check.Result {
	found := img.checkReadOnly(gate.PolicyFile)
	for _, e := range img.gateEntries() {
		found = append(found, img.checkReadOnly(e.Name)...)
	}
	return found
}

// checkReadOnly checks that no user of the image can write the file or a folder on the way to it.
func (img *Image) checkReadOnly(name string) []check.Result {
	route := img.tree.Resolve(name)
	if route.Dispute != nil {
		return []check.Result{img.disputed(name, route.Dispute)}
	}
	for _, u := range img.users {
		if f := route.ChangeableBy(u); f != nil {
			return []check.Result{img.at(f.Path, f.AccessLayer, fail("make it root's, writable by root alone and without an access control list",
				"%s is writable by user %s: it has %s", f.Path, u, describe(f)))}
		}
	}
	return nil
}

func describe(f *tree.File) string {
	text := fmt.Sprintf("owner %d:%d and mode %04o", f.UID, f.GID, f.UnixMode())
	if f.ACL {
		text += ", with an access control list"
	}
	if f.Capabilities {
		text += ", with capabilities"
	}
	return text
}

func realGit(img *Image) []check.Result {
	const install = "install git in the image, then run imgtool harden on it"
	name := img.Policy.Git.Real
	route := img.tree.Resolve(name)
	f := route.File
	var fault check.Result
	switch {
	case route.Dispute != nil:
		return []check.Result{img.disputed(name, route.Dispute)}
	case f == nil:
		fault = fail(install, "there is no real git at %s", name)
	case !f.Mode.IsRegular() || f.Size == 0:
		fault = fail(install, "the real git, %s, is not a program", name)
	case img.tree.IsGateCopy(f):
		fault = fail(install, "the real git, %s, is one of the gate's own programs", name)
	case isForeign(elf.Machine(f.Machine), img.config.Architecture):
		fault = fail(install, "the real git, %s, is a program for %s, and the image is for %s", name, architectureOf(elf.Machine(f.Machine)), img.config.Architecture)
	default:
		return append(img.checkUsable(name, tree.Run), img.checkReadOnly(name)...)
	}
	return []check.Result{img.at(name, route.Layer, fault)}
}

// isForeign tells whether a program is for another architecture. The 32-bit variant of the image's
// own is allowed.
func isForeign(machine elf.Machine, architecture string) bool {
	return !slices.Contains([]elf.Machine{elf.EM_NONE, machines[architecture], machines32[architecture]}, machine)
}

var machines32 = map[string]elf.Machine{"amd64": elf.EM_386, "arm64": elf.EM_ARM}
