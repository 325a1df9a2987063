// Package briefing tells an agent what its run may do, and what to do instead of the rest.
package briefing

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/oneline"
	"github.com/imgtool/imgtool/shim/policy"
)

// maxListed keeps a policy of a thousand repositories from filling a model's context.
const maxListed = 20

const editPolicy = "If you need one, ask the user to add it to `egress.allow` in the policy."

// ForNamedRun returns a briefing as it reads in a run whose owner answers requests.
func ForNamedRun(text string) string {
	return strings.Replace(text, editPolicy, "If you need one, run `deny-gate ask HOST:PORT --why TEXT`, which waits "+
		"up to 90 seconds for the user and exits 0 once the host is allowed. `deny-gate rules` has the current list.", 1)
}

// Run holds nothing that the agent may not see.
type Run struct {
	policy.Policy
	// HasKeeper is false if the rest is unknown.
	HasKeeper bool
	// Repositories and Services are URLs. Forges are the repositories that take pull requests.
	Repositories, Forges, Services []string
	// Calls are those of dbus.allow.
	Calls []string
	// Checkout is the repository that is the user's checkout, if the agent works in a clone of it.
	Checkout string
}

// Text returns the briefing as Markdown.
func (r Run) Text() string {
	var text strings.Builder
	item := func(format string, args ...any) { fmt.Fprintf(&text, "- "+format+"\n", args...) }
	text.WriteString("# The rules of this sandbox\n\n")
	if lanes := r.SuggestedLanes(); len(lanes) == 0 {
		item("No push is allowed: the policy has no lanes.")
	} else {
		item("Push only to these refs, the lanes: %s.", list(lanes))
		if branch, found := strings.CutPrefix(strings.Replace(lanes[0], "*", "TOPIC", 1), "refs/heads/"); found {
			item("To hand work over, run `git switch -c %s`, commit, and run `git push -u origin HEAD`.", oneline.Text(branch))
		}
	}
	if r.Checkout != "" {
		item("You work in a clone of the user's checkout, %s, which is the remote `checkout`, or else `origin`. "+
			"The user sees only what you push.", list([]string{r.Checkout}))
	}
	item("Denied: a push to %s, a forced push, deleting a remote ref, and `--no-verify`. "+
		"After a rebase or an amend, push to a new name.", list(r.ProtectedRefs()))
	if len(r.Git.ProtectedPaths) > 0 {
		item("No pushed commit may change %s.", list(r.Git.ProtectedPaths))
	}
	item("Destructive git commands, such as `reset --hard`, work only in repositories below: %s.", list(r.Git.Workspaces))
	if r.Git.Project != "" {
		item("They also work in %s.", list([]string{r.Git.Project}))
	}
	if r.Files.Writable != nil {
		item("You can write only below %s and `/dev/shm`. Elsewhere the kernel answers \"Permission denied\".", list(r.Files.Writable))
	}
	if len(r.Calls) > 0 {
		item("On the user's D-Bus session bus, only these calls pass: %s.", list(r.Calls))
	}
	item("Make a worktree inside the folder that you start in. What you leave elsewhere ends with the container.")
	if len(r.Forges) > 0 {
		item("After the push, open a pull request with `deny-gate pr create --title TITLE --body TEXT`, on %s. "+
			"`deny-gate pr view`, `checks`, `comment` and `edit`, and `deny-gate issue view N` work too; "+
			"gh, glab and tea don't. People do the merging.", list(r.Forges))
	} else if r.HasKeeper {
		item("`deny-gate pr create` can't open a pull request in this run, as the policy names no forge. " +
			"Push, and say which branch holds the work.")
	}
	if r.HasKeeper {
		item("You need no credential, and none is here. Repositories: %s. Services: %s. Other hosts: %s.",
			list(r.Repositories), list(r.Services), list(r.Egress.Allow))
		item("Every other host is refused. %s", editPolicy)
	}
	item("A denial is final, and says what to do instead. `deny-gate rules` prints this text, and %s has every rule.", gate.Page)
	return text.String()
}

func list(items []string) string {
	quoted := slices.Clone(items[:min(len(items), maxListed)])
	for i, item := range quoted {
		quoted[i] = "`" + oneline.Text(item) + "`"
	}
	if more := len(items) - len(quoted); more > 0 {
		quoted = append(quoted, fmt.Sprintf("and %d more", more))
	}
	return cmp.Or(strings.Join(quoted, ", "), "none")
}
