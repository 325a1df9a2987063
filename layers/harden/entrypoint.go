package harden

import (
	"context"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/layers/startup"
	"github.com/imgtool/imgtool/layers/tree"
	"github.com/imgtool/imgtool/shim/gate"
)

var (
	// onlyAsFirstProcess are the inits that refuse to work under another PID than 1.
	onlyAsFirstProcess = regexp.MustCompile(`^(init|systemd|runit(-init)?|openrc-init|my_init|s6-(overlay-suexec|linux-init|svscan))$`)
	testsForFirstPID   = regexp.MustCompile(`\$\{?\$\}?"? +(-eq|-ne|==?|!=) +"?1\b`)
	switchesUser       = []string{"gosu", "su-exec", "su", "sudo", "runuser", "setpriv"}
)

// mendEntrypoint has the image's own entrypoint start the command through the gate's once more. It
// tells whether it changed anything.
func (j *job) mendEntrypoint(ctx context.Context, gated *tree.Tree, home string) bool {
	config := j.config
	if slices.Equal(config.Entrypoint, []string{""}) {
		config.Entrypoint = nil
	}
	found := startup.FollowEntrypoint(ctx, gated, config, home)
	const effect = "so that the gate is first on PATH and checks the variables that the command gets"
	for _, name := range slices.Sorted(maps.Keys(found.Rechecked)) {
		j.patch.file(gated.Resolve(name).File.Access, name, found.Rechecked[name])
		j.note("%s now hands over through %s %s, %s", name, path.Base(gate.Entrypoint), gate.RecheckFlag, effect)
		for folder := path.Dir(name); folder != "/"; folder = path.Dir(folder) {
			if gated.Resolve(folder+"/.git").File != nil {
				j.note("the repository %s may now show %s as changed; to avoid that, keep the script outside it", folder, name)
			}
		}
	}
	changed := !slices.Equal(found.Args, config.Entrypoint) || !slices.Equal(found.Cmd, config.Cmd)
	if changed {
		j.config.Entrypoint, j.config.Cmd = found.Args, found.Cmd
		j.note("the config's entrypoint or command now hands over through %s %s, %s", path.Base(gate.Entrypoint), gate.RecheckFlag, effect)
	}
	return j.adaptInits(found) || changed || len(found.Rechecked) > 0
}

// adaptInits deals with programs that expect to be PID 1 or root, and tells whether it changed the
// config.
func (j *job) adaptInits(found startup.Entrypoint) (changed bool) {
	const without = "to start a command without it, use imgtool run --entrypoint ''"
	for _, program := range slices.Compact(slices.Sorted(slices.Values(found.Programs))) {
		switch name := path.Base(program); {
		case (strings.HasPrefix(name, "tini") || name == "docker-init") && j.env("TINI_SUBREAPER") == "":
			j.setEnv("TINI_SUBREAPER", "1")
			j.note("set TINI_SUBREAPER, since the gate's entrypoint is PID 1 and %s runs below it", program)
			changed = true
		case onlyAsFirstProcess.MatchString(name):
			j.note("%s won't work if it needs to be PID 1, as such inits do: the gate's entrypoint is PID 1; %s", program, without)
		case slices.Contains(switchesUser, name):
			j.note("%s needs root, so the entrypoint won't work unless it leaves that out for other users", program)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(found.Scripts)) {
		if testsForFirstPID.MatchString(found.Scripts[name]) {
			j.note("%s tests whether it is PID 1, and won't be: the gate's entrypoint is; %s", name, without)
		}
	}
	return changed
}
