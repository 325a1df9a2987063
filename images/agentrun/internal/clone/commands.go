package clone

import (
	_ "embed"
	"fmt"
	"regexp"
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
		command = append(command, r.parent, r.path, r.url, r.filter, r.commit, r.branch, r.forge, r.remote, r.defaultBranch)
	}
	return command
}

// SurveyCommand returns the command that lists, for Unsaved, the work that only the folders have.
// Their paths are absolute.
func SurveyCommand(pushed []string, folders ...string) []string {
	return append([]string{"env", "PUSHED=" + strings.Join(pushed, " "), "sh", "-c", surveyScript, "sh"}, folders...)
}

var commitID = regexp.MustCompile(`^[0-9a-f]{40,64}$`)

// Unsaved sums up the output of SurveyCommand. It returns "" if nothing would be lost.
func Unsaved(survey string) string {
	commits, files := map[string]bool{}, 0
	for line := range strings.Lines(survey) {
		if line = strings.TrimSpace(line); commitID.MatchString(line) {
			commits[line] = true
		} else {
			files++
		}
	}
	var parts []string
	for _, kind := range []struct {
		count int
		noun  string
	}{{len(commits), "unpushed commit"}, {files, "uncommitted change"}} {
		if kind.count == 1 {
			parts = append(parts, "1 "+kind.noun)
		} else if kind.count > 1 {
			parts = append(parts, fmt.Sprintf("%d %ss", kind.count, kind.noun))
		}
	}
	return strings.Join(parts, " and ")
}
