package forge

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/imgtool/imgtool/shim/keeper/internal/mirror"
	"github.com/imgtool/imgtool/shim/policy"
)

// notABranch matches what git allows in no branch's name, which covers a forge's OWNER:BRANCH and
// BASE...HEAD, and the starts by which a forge would take a name for some other ref's.
var notABranch = regexp.MustCompile(
	`^(refs/|heads/|tags/|remotes/|HEAD$|@$|[/.]|$)|[\x00-\x20\x7f~^:?*[\\]|\.\.|//|/\.|@\{|[/.]$`)

func isBranch(name string) bool { return len(name) <= 1000 && !notABranch.MatchString(name) }

// isLane reports whether the agent may push to a branch.
func (c *command) isLane(branch string) bool {
	push := policy.Action{Updates: []policy.Update{{Ref: "refs/heads/" + branch}}}
	return isBranch(branch) && c.policy.Decide(push) == nil
}

// preferPushed puts the branches under which the checkout's commit was pushed first. Upstream is
// asked, since a shallow clone keeps no record of a push.
func (c *command) preferPushed() error {
	if c.Commit == "" {
		return nil
	}
	refs, err := c.mirror.Refs(c.ctx, "refs/heads/")
	if err != nil {
		return fmt.Errorf("asking upstream for its branches: %w", err)
	}
	c.branches = refs
	var pushed []string
	for name, ref := range refs {
		if branch, found := strings.CutPrefix(name, "refs/heads/"); found && ref.ID == c.Commit {
			pushed = append(pushed, branch)
		}
	}
	slices.Sort(pushed)
	if len(c.Heads) > 0 && refs["refs/heads/"+c.Heads[0]].ID != "" {
		pushed = slices.Insert(pushed, 0, c.Heads[0])
	}
	c.Heads = append(pushed, c.Heads...)
	return nil
}

// refs returns upstream's branches of these full names, and maybe more. It asks upstream only if this
// command has not listed them all.
func (c *command) refs(names ...string) (map[string]mirror.Ref, error) {
	if c.branches != nil {
		return c.branches, nil
	}
	return c.mirror.Refs(c.ctx, names...)
}

// head returns the first lane among the request's branches, or else the first branch.
func (c *command) head() string {
	if len(c.Heads) == 0 {
		return ""
	}
	return c.Heads[max(0, slices.IndexFunc(c.Heads, c.isLane))]
}

func (c *command) requireLane(branch string) error {
	if c.isLane(branch) {
		return nil
	}
	return refuse(ruleBranch, "%.200q is protected or not a lane; instead, work on a pull request "+
		"from a branch of this repository in %s", branch,
		cmp.Or(strings.Join(c.policy.Git.Lanes, ", "), "a lane (this policy has none)"))
}

// isLocal reports whether a pull request's head is in the repository itself, and not in a fork.
func isLocal(pull fields) bool {
	return pull["head_repo"] != "" && pull["head_repo"] == pull["base_repo"]
}

// find returns the pull request with the request's number, or else the newest from its branch.
func (c *command) find() (fields, error) {
	if c.Number != 0 {
		return c.get(c.dialect.pull, c.numbered())
	}
	head := c.head()
	if !isBranch(head) {
		return nil, errors.New("name the pull request by its number or its branch")
	}
	for pull, err := range c.items(c.dialect.pulls, fields{"owner": c.owner, "head": head}) {
		if err != nil {
			return nil, err
		}
		if pull["head"] == head && isLocal(pull) {
			return c.get(c.dialect.pull, pull)
		}
	}
	return nil, errors.New("no pull request comes from " + head + "; give a number, or use pr create")
}

func (c *command) numbered() fields {
	return fields{"number": strconv.FormatUint(uint64(c.Number), 10)}
}

// findOwn is find for a change: the pull request must come from a lane of this repository.
func (c *command) findOwn() (fields, error) {
	pull, err := c.find()
	if err != nil {
		return nil, err
	}
	if !isLocal(pull) {
		return nil, refuse(ruleBranch, "pull request %s comes from another repository; instead, "+
			"work on one from a lane of this one", pull["number"])
	}
	return pull, c.requireLane(pull["head"])
}
