package startup

import (
	"mvdan.cc/sh/v3/syntax"

	"github.com/imgtool/imgtool/layers/tree"
)

// finding is a PATH with another git first, or the zero value.
type finding struct {
	git, path string
	setter    *tree.File
}

func (sh *shell) finding() finding {
	if sh.Git == "" {
		return finding{}
	}
	return finding{sh.Git, sh.variables["PATH"], sh.Setter}
}

func (f finding) worseThan(other finding) bool {
	return f.git != "" && other.git == "" || f.git != "" && f.git != unknown && other.git == unknown
}

// keep brings a finding back if it has been cleared.
func (sh *shell) keep(f finding) {
	if f.worseThan(sh.finding()) {
		sh.Git, sh.variables["PATH"], sh.Setter = f.git, f.path, f.setter
	}
}

// branch follows every arm in turn. Any may be the one that runs, or none, so no arm clears
// another's finding. Nor does one clear an earlier finding, unless it names the gate: systems run
// the gate's script under conditions that always hold.
func (sh *shell) branch(arms ...[]*syntax.Stmt) {
	before, mentions := sh.finding(), sh.gateMentions
	var worst finding
	for _, arm := range arms {
		sh.budget.Spend(1)
		sh.run(arm...)
		if now := sh.finding(); now.worseThan(before) && !worst.worseThan(now) {
			worst = now
		}
	}
	sh.keep(worst)
	if sh.gateMentions == mentions {
		sh.keep(before)
	}
}

// speculate follows code that may never run, which can add a finding but never clear one. It
// follows no calls: each function has been followed where it was defined.
func (sh *shell) speculate(follow func()) {
	before, path, mentions, outer := sh.finding(), sh.variables["PATH"], sh.gateMentions, sh.speculating
	sh.speculating = true
	follow()
	sh.speculating, sh.gateMentions = outer, mentions
	if before.git == "" && sh.Git == unknown {
		// A function that adds its argument to PATH counts where it is called.
		sh.Git, sh.variables["PATH"] = "", path
	}
	sh.keep(before)
}
