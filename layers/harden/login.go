package harden

import (
	"context"
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/imgtool/imgtool/layers/internal/script"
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
	if strings.HasSuffix(profile, runGateScript+"\n") {
		return nil
	}
	var budget script.Budget
	if _, last := setsPath(&budget, profile); last {
		j.patch.appendLine(startup.SystemProfile, profile, runGateScript)
		j.note("%s sets PATH, so it now ends by running %s", startup.SystemProfile, gate.Profile)
		return nil
	}
	if j.tree.Resolve(lastProfile).File != nil {
		return nil
	}
	for _, name := range j.tree.Names(folder) {
		name = path.Join(folder, name)
		f := j.tree.Resolve(name).File
		if name <= gate.Profile || !strings.HasSuffix(name, ".sh") || f == nil || !f.Mode.IsRegular() {
			continue
		}
		text, err := j.tree.Text(ctx, name)
		if err != nil {
			return err
		}
		if sets, _ := setsPath(&budget, text); sets {
			j.patch.link(lastProfile, gate.Profile)
			j.note("%s sets PATH, so %s now runs the gate's script again after it", name, lastProfile)
			break
		}
	}
	return nil
}

// setsPath tells whether a script may set PATH, and whether it may after it last names
// /etc/profile.d. To run the gate's script once more is harmless, so it counts every variable that
// ends in PATH, in functions and strings too. Verification reports a script that can't be parsed.
func setsPath(budget *script.Budget, text string) (sets, last bool) {
	stmts, _ := budget.Parse(text)
	budget.Walk(&syntax.File{Stmts: stmts}, func(node syntax.Node) bool {
		a, assigns := node.(*syntax.Assign)
		assigns = assigns && !a.Naked && !a.Append && strings.HasSuffix(a.Name.Value, "PATH")
		if literal := script.Literal(node); assigns || strings.Contains(literal, "PATH=") {
			sets, last = true, true
		} else if strings.Contains(literal, path.Dir(gate.Profile)) {
			last = false
		}
		return true
	})
	return sets, last
}

// beforeEachReturn has a script run the gate's script where it ends early, too. With eval the two are
// one command, which fits wherever the return stands.
func beforeEachReturn(text string) string {
	var budget script.Budget
	stmts, whole := budget.ParseWhole(text)
	var offsets []int
	budget.Walk(&syntax.File{Stmts: stmts}, func(node syntax.Node) bool {
		if call, ok := node.(*syntax.CallExpr); ok && len(call.Args) > 0 && call.Args[0].Lit() == "return" && budget.Spend(len(text)) {
			offsets = append(offsets, script.Offset(text, call.Args[0]))
		}
		_, isFunction := node.(*syntax.FuncDecl)
		return whole && !isFunction
	})
	for _, at := range slices.Backward(slices.Sorted(slices.Values(offsets))) {
		text = text[:at] + "eval '" + runGateScript + ";' " + text[at:]
	}
	return text
}

// fixScripts appends a line that runs the gate's script to each start-up script that may still leave
// another git first in the gated tree. It tells whether there was any.
func (j *job) fixScripts(ctx context.Context, gated *tree.Tree, home string) (bool, error) {
	var scripts []string
	for _, shell := range startup.Follow(ctx, gated, j.config, home) {
		if shell.Git != "" || shell.Unknown {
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
		j.patch.appendLineAs(gated.Resolve(name).File.Access, path.Join(gated.Resolve(folder).End, base), beforeEachReturn(text), runGateScript)
		j.note("%s may leave another git first on PATH, so it now ends by running %s", name, gate.Profile)
	}
	return len(scripts) > 0, nil
}
