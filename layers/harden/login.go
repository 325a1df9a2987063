package harden

import (
	"context"
	"path"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/layers/startup"
	"github.com/imgtool/imgtool/layers/tree"
	"github.com/imgtool/imgtool/shim/gate"
)

const runGateScript = ". " + gate.Profile

// lastProfile sorts after the scripts that packages install.
var lastProfile = path.Join(path.Dir(gate.Profile), "zzz-"+path.Base(gate.Profile))

// keepGateFirstAtLogin has a login shell run the gate's script after every system script that sets
// PATH, whatever to: the value may be one that only a running shell knows.
func (j *job) keepGateFirstAtLogin(ctx context.Context) error {
	folder := path.Dir(gate.Profile)
	profile, err := j.tree.Text(ctx, startup.SystemProfile)
	if err != nil {
		return err
	}
	if strings.LastIndex(profile, "PATH=") > strings.LastIndex(profile, folder) {
		j.patch.extend(startup.SystemProfile, profile, runGateScript)
		j.note("%s sets PATH, so it now ends by running %s", startup.SystemProfile, gate.Profile)
		return nil
	}
	if j.tree.Resolve(lastProfile).File != nil || strings.HasSuffix(profile, runGateScript+"\n") {
		return nil
	}
	for _, name := range j.tree.Names(folder) {
		name = path.Join(folder, name)
		if f := j.tree.Resolve(name).File; name <= gate.Profile || !strings.HasSuffix(name, ".sh") || f == nil || !f.Mode.IsRegular() {
			continue
		}
		if script, err := j.tree.Text(ctx, name); err != nil {
			return err
		} else if strings.Contains(script, "PATH=") {
			j.patch.link(lastProfile, gate.Profile)
			j.note("%s sets PATH, so %s now runs the gate's script again after it", name, lastProfile)
			break
		}
	}
	return nil
}

// mendScripts ends with the gate's script each one that still leaves another git first in the gated
// tree, and tells whether there was any.
func (j *job) mendScripts(ctx context.Context, gated *tree.Tree) (bool, error) {
	user, err := gated.User(ctx, j.user.String())
	if err != nil {
		return false, err
	}
	var scripts []string
	for _, shell := range startup.Follow(ctx, gated, j.config, user.Home) {
		if shell.Git != "" {
			scripts = append(scripts, shell.Leaving...)
		}
	}
	slices.Sort(scripts)
	for _, name := range slices.Compact(scripts) {
		text, err := gated.Text(ctx, name)
		if err != nil {
			return false, err
		}
		folder, base := path.Split(name)
		j.patch.extendAs(gated.Resolve(name).File.Access, path.Join(gated.Resolve(folder).End, base), text, runGateScript)
		j.note("%s left another git first on PATH, so it now ends by running %s", name, gate.Profile)
	}
	return len(scripts) > 0, nil
}
