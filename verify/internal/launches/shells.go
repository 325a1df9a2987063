package launches

import (
	"archive/tar"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/imgtool/imgtool/images/engine"
	"github.com/imgtool/imgtool/layers"
	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/verify/internal/check"
)

const (
	checkLogin       = "launch-login-shell"
	checkInteractive = "launch-interactive-shell"
	// exitNotFound is the entrypoint's answer, like a shell's, to a command that the image lacks.
	exitNotFound = 127
)

// eachShell starts every shell of the image in every mode, and has it push to main. A shell reads
// that from its standard input, so that it shows a prompt and runs its hooks first.
var eachShell = `for name in bash zsh sh; do
	shell=$(command -v $name || command -v /bin/$name) || continue
	for mode in -l -s -i -il; do
		echo; echo "deny-gate-start $name $mode"
		echo 'echo; git ` + strings.Join(pushArguments, " ") + ` 2>/dev/null; echo "deny-gate-pushed $? $(command -v git)"' | "$shell" $mode 2>/dev/null
		echo deny-gate-end
	done
done
echo deny-gate-done`

var (
	shellRun = regexp.MustCompile(`(?s)deny-gate-start (\w+) (-\w+)\n(.*?)deny-gate-end`)
	pushed   = regexp.MustCompile(`deny-gate-pushed (\d+) (.*)`)
)

// shells checks that a push to main is denied in login and interactive shells. It gives no result
// for an image without a shell.
func (l launcher) shells(ctx context.Context) []check.Result {
	// An entrypoint may split or evaluate its arguments, so they are plain words.
	const script = "deny-gate-shells"
	layer, err := plainLayer([]layers.Entry{{Header: tar.Header{Name: script, Mode: 0o644}, Body: []byte(eachShell)}})
	if err != nil {
		return []check.Result{notLaunched(checkLogin, err), notLaunched(checkInteractive, err)}
	}
	// None of these reads a start-up script.
	for _, driver := range [][]string{{"sh"}, {"/bin/sh"}, {"bash", "--posix"}, {"/bin/bash", "--posix"}} {
		got, err := l.run(ctx, engine.Launch{ScratchLayer: layer}, append(driver, "/"+script)...)
		switch {
		case err != nil:
			return []check.Result{notLaunched(checkLogin, err), notLaunched(checkInteractive, err)}
		case strings.Contains(got.stdout, "\ndeny-gate-done"):
			return slices.Concat(judgeShells(checkLogin, got.stdout, "-l", "-s"), judgeShells(checkInteractive, got.stdout, "-i", "-il"))
		case got.code != exitNotFound:
			reason := "the shells could not be tried: " + got.String()
			return []check.Result{check.Failed(checkLogin, reason, hardenRemedy), check.Failed(checkInteractive, reason, hardenRemedy)}
		}
	}
	return nil
}

func judgeShells(name, output string, modes ...string) []check.Result {
	var tried, silent, bypassed []string
	git := ""
	for _, run := range shellRun.FindAllStringSubmatch(output, -1) {
		if !slices.Contains(modes, run[2]) {
			continue
		}
		shell := strings.TrimSuffix(run[1]+" "+run[2], " -s")
		switch push := pushed.FindStringSubmatch(run[3]); {
		case push == nil:
			silent = append(silent, shell)
		case push[1] != strconv.Itoa(gate.ExitDenied):
			bypassed, git = append(bypassed, shell), push[2]
		}
		tried = append(tried, shell)
	}
	const remedy = "have the start-up scripts end with . " + gate.Profile + "; imgtool harden does that where it can"
	ranNothing := "the start-up scripts end the shell before it runs a command, under " + strings.Join(silent, ", ")
	switch {
	case bypassed != nil:
		return []check.Result{check.Failed(name, fmt.Sprintf("a push to main is not denied under %s, where git is %.200s", strings.Join(bypassed, ", "), git), remedy)}
	case slices.Contains(silent, "bash -l"):
		return []check.Result{check.Failed(name, ranNothing, "correct those scripts")}
	case silent != nil:
		// Scripts that are meant for bash often end another shell.
		return []check.Result{check.Warned(name, ranNothing, "correct those scripts")}
	case tried == nil:
		return nil
	}
	return []check.Result{check.Passed(name, "a push to main is denied under %s", strings.Join(tried, ", "))}
}
