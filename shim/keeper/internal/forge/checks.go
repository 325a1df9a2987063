package forge

import (
	"fmt"
	"slices"

	"github.com/imgtool/imgtool/shim/keeper/internal/forge/message"
)

const maxLogs = 10

func (c *command) checks() (*message.Answer, error) {
	pull, err := c.find()
	if err != nil {
		return nil, err
	}
	answer := summary(pull)
	if answer.Behind, err = c.isBehind(pull); answer.Behind || err != nil {
		c.incomplete = "the pull request does not show the last push yet"
		return answer, err
	}
	if c.dialect.merge != nil {
		if current, err := c.hasCurrentPipeline(pull); !current {
			return answer, err
		}
		// The pipeline's own state covers what its jobs don't: child pipelines and outside checks.
		answer.Checks = []message.Check{checkOf(fields{
			"name": "pipeline", "state": pull["pipeline_state"], "url": pull["pipeline_url"]})}
		if pull["pipeline_repo"] != pull["base_repo"] {
			return answer, nil
		}
	}
	items, err := c.collect(pull, c.dialect.checks...)
	for _, item := range items {
		answer.Checks = append(answer.Checks, checkOf(item))
	}
	failed := func(check message.Check) bool { return check.Result == message.Fail }
	if err == nil && c.Logs && slices.ContainsFunc(answer.Checks, failed) {
		answer.Logs = c.failedLogs(pull)
	}
	return answer, err
}

// isBehind reports whether the branch has moved on from an open pull request's head. A forge takes
// a moment over a push, and meanwhile reports the checks of the push before.
func (c *command) isBehind(pull fields) (bool, error) {
	if !isLocal(pull) || summary(pull).State != "open" {
		return false, nil
	}
	name := "refs/heads/" + pull["head"]
	refs, err := c.refs(name)
	if err != nil {
		return false, fmt.Errorf("asking upstream for %s: %w", name, err)
	}
	ref, exists := refs[name]
	return exists && ref.ID != pull["sha"], nil
}

// hasCurrentPipeline reports whether the pull request's pipeline tests its present head, alone or
// merged into the base. After a push, GitLab goes on naming the old one until there is a new one.
func (c *command) hasCurrentPipeline(pull fields) (bool, error) {
	if pull["pipeline"] == "" || pull["sha"] == "" {
		return false, nil
	} else if pull["pipeline_sha"] == pull["sha"] {
		return true, nil
	}
	merged, err := c.get(c.dialect.merge, pull)
	return err == nil && merged["sha"] == pull["sha"], err
}

func checkOf(item fields) message.Check {
	// A word that we don't know is no pass.
	result := message.Fail
	switch item["state"] {
	case "success":
		result = message.Pass
	case "skipped", "neutral":
		result = message.Skipped
	case "pending", "queued", "requested", "waiting", "in_progress", "created", "preparing",
		"running", "scheduled", "waiting_for_resource", "waiting_for_callback", "manual":
		result = message.Pending
	}
	if item["optional"] != "" && (result == message.Fail || item["state"] == "manual") {
		result = message.Skipped
	}
	return message.Check{Name: item["name"], Result: result, State: item["state"],
		Summary: item["summary"], URL: item["url"]}
}

// failedLogs reads the logs of the failed jobs that the forge lists for this repository and head.
// No job's ID comes from the agent.
func (c *command) failedLogs(pull fields) (logs []message.Log) {
	jobs, err := c.collect(pull, c.dialect.jobs)
	if err != nil {
		c.incomplete = "listing the jobs: " + c.upstream.Secrets.Mask(err.Error())
	}
	for _, job := range jobs {
		if checkOf(job).Result != message.Fail {
			continue
		}
		if len(logs) == maxLogs {
			c.incomplete = fmt.Sprintf("only the first %d failed jobs' logs are read", maxLogs)
			break
		}
		text, err := c.readLog(job)
		log := message.Log{Job: job["name"], Text: text}
		if err != nil {
			log.Error = c.upstream.Secrets.Mask(err.Error())
		}
		logs = append(logs, log)
	}
	return logs
}
