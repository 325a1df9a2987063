// Package gitshim is the git that stands ahead of the real one: it judges a command line and
// either denies it or becomes the real git.
package gitshim

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/policy"
)

// Main runs the shim and returns its exit code, unless it has become the real git.
func Main(argv []string) int {
	p, err := policy.Load()
	if err != nil {
		fmt.Fprintf(os.Stderr, "deny-gate: %v; see %s\n", err, gate.RulesPage)
		return gate.ExitDenied
	}
	if len(argv) == 2 && argv[1] == gate.SelfTestFlag {
		if p.Decide(read(p, []string{"push", "origin", "HEAD:refs/heads/main"})) == nil || p.Decide(read(p, []string{"status"})) != nil {
			return 1
		}
		fmt.Println("DENY git push origin HEAD:refs/heads/main\nALLOW git status")
		return 0
	}
	if d := p.Decide(read(p, argv[1:])); d != nil {
		fmt.Fprintf(os.Stderr, "deny-gate: denied git %s: %s (%s) [rule %s]; instead, %s; see %s\n",
			argv[1], d.Rule.Denies, d.Target, d.Rule.ID, d.Instead, gate.RulesPage)
		return gate.ExitDenied
	}
	err = syscall.Exec(p.Git.Real, argv, os.Environ())
	fmt.Fprintf(os.Stderr, "deny-gate: running %s: %v\n", p.Git.Real, err)
	return 127
}

func read(p policy.Policy, args []string) (action policy.Action) {
	var globals []string
	for len(args) > 1 && (args[0] == "-C" || args[0] == "-c") {
		globals, args = append(globals, args[:2]...), args[2:]
	}
	if len(args) == 0 {
		return action
	}
	has := func(words ...string) bool {
		return slices.ContainsFunc(args[1:], func(arg string) bool { return slices.Contains(words, arg) })
	}
	if has("--no-verify") {
		action.SkipsHooks = "--no-verify"
	}
	if args[0] == "push" {
		spec := args[len(args)-1]
		src, dst, found := strings.Cut(spec, ":")
		if !found {
			dst = src
		}
		if !strings.HasPrefix(dst, "refs/") {
			dst = "refs/heads/" + dst
		}
		action.Updates = []policy.Update{{Ref: dst, Forced: has("-f", "--force") || strings.HasPrefix(src, "+"), Delete: src == "" || has("-d", "--delete")}}
	}
	for _, row := range [][]string{
		{"reset", "reset-hard", "--hard"}, {"clean", "clean-force", "-f", "-fd", "-fdx"}, {"checkout", "checkout-paths", "--", "."},
		{"checkout", "checkout-force", "-f"}, {"restore", "restore", args[len(args)-1]}, {"stash", "stash-drop", "drop"}, {"stash", "stash-clear", "clear"},
		{"gc", "prune-now", "--prune=now"}, {"update-ref", "update-ref-delete", "-d"}, {"branch", "branch-force-delete", "-D"},
	} {
		if args[0] == row[0] && has(row[2:]...) {
			out, _ := exec.Command(p.Git.Real, append(globals, "rev-parse", "--absolute-git-dir")...).Output()
			action.Damage, action.Places = policy.RuleID(row[1]), strings.Fields(string(out))
		}
	}
	return action
}
