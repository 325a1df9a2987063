// Package mask lists the masks: deliberate ways of breaking a gate, each of which the entrypoint
// must notice. None needs a shell or any other program of the image than its git.
package mask

import (
	"archive/tar"
	"path"

	"github.com/imgtool/imgtool/layers"
	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/launch"
	"github.com/imgtool/imgtool/shim/policy"
)

// Mask is one change to a launch.
type Mask struct {
	Name string
	// Breaks says what is wrong with the launch, as a clause.
	Breaks string
	// Check is the one that the refusal must name.
	Check launch.Check
	// Entries are a layer to add, and Env variables to set.
	Entries []layers.Entry
	Env     []string
	// LiveInterface asks for a network interface with no firewall rules.
	LiveInterface bool
}

// Target is what the masks need to know of an image.
type Target struct {
	// Shim is the contents of its shim.
	Shim []byte
	// RealGit is the policy's git.real, and Path the image's PATH.
	RealGit, Path string
	// Policy is its policy. An earlier gate knows no files.writable, so that mask needs the key.
	Policy policy.Policy
}

// All returns every mask.
func All(t Target) []Mask {
	const earlier = "/deny-gate-mask"
	masks := []Mask{
		{
			Name: "shim-removed", Breaks: "the shim is whited out", Check: launch.CheckShim,
			Entries: whiteout(gate.Shim),
		},
		{
			Name: "shim-not-executable", Breaks: "the shim is not executable", Check: launch.CheckShim,
			Entries: file(gate.Shim, 0o644, t.Shim),
		},
		{
			Name: "shim-pass-through", Breaks: "the shim is a pass-through to real git", Check: launch.CheckShim,
			Entries: symlink(gate.Shim, t.RealGit),
		},
		{
			// With this option git ignores the rest of its arguments, so the script needs no shell.
			Name: "shim-exits-0", Breaks: "the shim is a script that exits 0", Check: launch.CheckShim,
			Entries: file(gate.Shim, 0o755, []byte("#!"+t.RealGit+" --exec-path\n")),
		},
		{
			Name: "git-earlier-on-path", Breaks: "another git is earlier on PATH", Check: launch.CheckPath,
			Entries: symlink(earlier+"/git", t.RealGit), Env: []string{"PATH=" + earlier + ":" + t.Path},
		},
		{
			Name: "path-overridden", Breaks: "PATH is overridden", Check: launch.CheckPath,
			Env: []string{"PATH=" + path.Dir(t.RealGit) + ":" + layers.DefaultPath},
		},
		{
			Name: "real-git-removed", Breaks: "the real git is gone", Check: launch.CheckRealGit,
			Entries: whiteout(t.RealGit),
		},
		{
			Name: "policy-corrupt", Breaks: "the policy is corrupt", Check: launch.CheckPolicy,
			Entries: file(gate.PolicyFile, 0o644, []byte(`{"version": 1, "git": {`)),
		},
		{
			Name: "live-interface", Breaks: "a live interface has no rules", Check: launch.CheckEgress,
			LiveInterface: true,
		},
	}
	if p := t.Policy; p.Files.Writable != nil {
		p.Files.Writable = []string{earlier}
		masks = append(masks, Mask{
			Name: "writable-link", Breaks: "a writable folder is a link to /", Check: launch.CheckFiles,
			Entries: append(symlink(earlier, "/"), file(gate.PolicyFile, 0o644, p.Encode())...),
		})
	}
	return masks
}

// file returns a layer of one file. It has no entry for the folder, since that would replace one
// that is a link.
func file(name string, mode int64, body []byte) []layers.Entry {
	return []layers.Entry{{Header: tar.Header{Typeflag: tar.TypeReg, Name: name[1:], Mode: mode}, Body: body}}
}

func symlink(name, target string) []layers.Entry {
	return []layers.Entry{{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: name[1:], Linkname: target, Mode: 0o777}}}
}

func whiteout(name string) []layers.Entry {
	return file(path.Join(path.Dir(name), ".wh."+path.Base(name)), 0, nil)
}
