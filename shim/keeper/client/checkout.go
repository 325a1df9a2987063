package client

import (
	"cmp"
	"errors"
	"os/exec"
	"slices"
	"strings"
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
	// A branch's remote may also be a URL.
	c.Remote = cmp.Or(c.Remote, setting("remote."+remote+".pushurl"),
		setting("remote."+remote+".url"), remote)
	if !strings.Contains(c.Remote, ":") {
		return errors.New("found no remote on a forge here; run this in a checkout, or give -R URL")
	}
	if needsBranch {
		upstream := strings.TrimPrefix(setting("branch."+branch+".merge"), "refs/heads/")
		c.Heads = slices.DeleteFunc([]string{branch, upstream}, func(name string) bool { return name == "" })
		c.Commit = askGit("rev-parse", "-q", "--verify", "HEAD")
	}
	return nil
}

// askGit returns git's output, which is empty if git has no answer.
func askGit(args ...string) string {
	out, _ := exec.Command("git", args...).Output()
	return strings.TrimSpace(string(out))
}
