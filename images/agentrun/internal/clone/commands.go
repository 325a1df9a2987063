package clone

import (
	_ "embed"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var (
	//go:embed fill.sh
	fillScript string
	//go:embed survey.sh
	surveyScript string
)

// FillCommand returns the command that makes the clone, in a container whose keeper serves the
// repositories from Inspect.
func (c *Clone) FillCommand() []string {
	command := []string{"sh", "-c", fillScript, "sh"}
	for _, r := range c.repositories {
		command = append(command, r.parent, r.path, r.url, r.filter, r.commit, r.branch, r.forge, r.remote, r.defaultBranch, r.sparse, r.cone)
	}
	return command
}

// SurveyCommand returns the command that lists, for Unsaved, the work that only the folders have.
// Their paths are absolute.
func SurveyCommand(pushed []string, folders ...string) []string {
	return slices.Concat([]string{"env", "PUSHED=" + strings.Join(pushed, " "), "find"}, folders,
		strings.Fields("( -name .cache -o -path */.git/objects ) -prune -o ( -name .git -o -path */.git/*modules/*/HEAD ) -exec sh -c"),
		[]string{surveyScript, "sh", "{}", "+"})
}

var commitID = regexp.MustCompile(`^[0-9a-f]{40,64}$`)

// Unsaved sums up the output of SurveyCommand. It returns "" if nothing would be lost, and the worktrees
// that no longer exist.
func Unsaved(survey string) (work string, gone []string) {
	const commit, stash, change = "unpushed commit", "stash", "uncommitted change"
	commits, counts := map[string]bool{}, map[string]int{}
	for line := range strings.Lines(survey) {
		line = strings.TrimSpace(line)
		switch worktree, isGone := strings.CutPrefix(line, "gone "); {
		case isGone:
			gone = append(gone, worktree)
		case commitID.MatchString(line):
			commits[line] = true
			counts[commit] = len(commits)
		case line == stash:
			counts[stash]++
		default:
			counts[change]++
		}
	}
	var parts []string
	for _, noun := range [][2]string{{commit, "s"}, {stash, "es"}, {change, "s"}} {
		if count := counts[noun[0]]; count == 1 {
			parts = append(parts, "1 "+noun[0])
		} else if count > 1 {
			parts = append(parts, fmt.Sprint(count, " ", noun[0], noun[1]))
		}
	}
	return strings.Join(parts, " and "), slices.Compact(slices.Sorted(slices.Values(gone)))
}
