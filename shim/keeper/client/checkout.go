package client

import (
	"cmp"
	"errors"
	"os/exec"
	"strings"

	"github.com/imgtool/imgtool/shim/keeper/internal/forge/message"
)

// fillFromCheckout takes the repository and the branch from the current checkout, unless the
// command line gave them.
func (c *forgeCommand) fillFromCheckout() error {
	needsBranch := c.Number == 0 && c.Heads == nil
	if c.Remote != "" && !needsBranch {
		return nil
	}
	branch := strings.TrimPrefix(askGit("symbolic-ref", "-q", "HEAD"), "refs/heads/")
	setting := func(key string) string { return askGit("config", "--get", key) }
	remote := cmp.Or(setting("branch."+branch+".pushRemote"), setting("remote.pushDefault"),
		setting("branch."+branch+".remote"))
	if remote == "" || remote == "." {
		remote = "origin"
		if all := strings.Fields(askGit("remote")); len(all) == 1 {
			remote = all[0]
		}
	}
	tracking := "refs/remotes/" + remote + "/"
	if c.Remote == "" {
		c.tracking = tracking
	}
	// A branch's remote may also be a URL.
	c.Remote = cmp.Or(c.Remote, setting("remote."+remote+".pushurl"),
		setting("remote."+remote+".url"), remote)
	if !strings.Contains(c.Remote, ":") {
		return errors.New("found no remote on a forge here; run this in a checkout, or give -R URL")
	}
	if needsBranch {
		upstream := strings.TrimPrefix(setting("branch."+branch+".merge"), "refs/heads/")
		c.Heads = pushedBranches(tracking, branch, upstream)
	}
	return nil
}

// pushedBranches returns the names under which HEAD may have been pushed, the likeliest first. The
// upstream comes late, since it is often the branch that the work started from.
func pushedBranches(tracking, branch, upstream string) (names []string) {
	if askGit("rev-parse", "-q", "--verify", tracking+branch) != "" {
		names = append(names, branch)
	}
	atHead := askGit("for-each-ref", "--count=50", "--format=%(refname)", "--points-at=HEAD", tracking)
	for ref := range strings.FieldsSeq(atHead + " " + branch + " " + upstream) {
		if ref != tracking+"HEAD" {
			names = append(names, strings.TrimPrefix(ref, tracking))
		}
	}
	return names
}

// lags reports whether the checkout has pushed commits that the pull request doesn't show yet. A
// forge takes a moment over that, and meanwhile reports the checks of the push before.
func (c *forgeCommand) lags(pull message.Answer) bool {
	return c.tracking != "" && pull.State == "open" &&
		askGit("rev-list", "-1", "--end-of-options", pull.Commit+".."+c.tracking+pull.Head) != ""
}

// askGit returns git's output, which is empty if git has no answer.
func askGit(args ...string) string {
	out, _ := exec.Command("git", args...).Output()
	return strings.TrimSpace(string(out))
}
