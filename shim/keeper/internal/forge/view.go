package forge

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/imgtool/imgtool/shim/keeper/internal/forge/message"
)

func (c *command) view() (*message.Answer, error) {
	pull, err := c.find()
	if err != nil {
		return nil, err
	}
	answer := summary(pull)
	if answer.Reviews, err = c.comments(pull, c.dialect.reviews); err != nil {
		return nil, err
	}
	answer.Comments, err = c.comments(pull, c.dialect.comments)
	return answer, err
}

func (c *command) viewIssue() (*message.Answer, error) {
	issue, err := c.get(c.dialect.issue, c.numbered())
	if err != nil {
		return nil, err
	}
	answer := summary(issue)
	answer.Comments, err = c.comments(issue, c.dialect.issueComments)
	return answer, err
}

func summary(item fields) *message.Answer {
	number, _ := strconv.Atoi(item["number"])
	state := strings.Replace(item["state"], "opened", "open", 1)
	if item["merged"] != "" {
		state = "merged"
	}
	return &message.Answer{
		Number: number, URL: item["url"], Title: item["title"], State: state,
		Draft: item["draft"] != "", Author: item["author"],
		Head: item["head"], Base: item["base"], Commit: item["sha"], Body: item["body"],
	}
}

// comments returns the comments or reviews in several lists, the oldest first.
func (c *command) comments(of fields, lists []*endpoint) (comments []message.Comment, err error) {
	items, err := c.collect(of, lists...)
	// GitLab lists a reviewer who has approved twice.
	seen := map[message.Comment]bool{}
	for _, item := range items {
		comment := message.Comment{Author: item["author"], State: strings.ToLower(item["state"]),
			Path: item["path"], Body: item["body"]}
		comment.Line, _ = strconv.Atoi(item["line"])
		if when, err := time.Parse(time.RFC3339, item["time"]); err == nil {
			comment.Time = when.UTC().Format(time.RFC3339)
		}
		if !seen[comment] {
			seen[comment], comments = true, append(comments, comment)
		}
	}
	slices.SortStableFunc(comments, func(a, b message.Comment) int {
		return strings.Compare(a.Time, b.Time)
	})
	return comments, err
}
