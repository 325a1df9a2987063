// Package testmodel is a scripted model behind Anthropic's Messages API and OpenAI's Responses API,
// which the real Claude Code and Codex accept. It is test support and no part of imgtool's API.
package testmodel

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/net/websocket"
)

// Answer is the model's last word in every task.
const Answer = "The script has ended."

// Step is one tool call: a shell command, an edit that replaces one line of a file, or the reading
// of a web page, for which only Claude Code has a tool.
type Step struct {
	Command        string
	File, Old, New string
	Page           string
}

// Model is an http.Handler. Its zero value is ready to use.
type Model struct {
	mutex sync.Mutex
	tasks []*Task
}

// Task is a script, and what the model has seen of the agent that it played it to.
type Task struct {
	// Prompt makes the model play the script.
	Prompt string

	model  *Model
	number int
	steps  []Step
	seen   Seen
}

// Seen is what reached the model in one task.
type Seen struct {
	// Key is the credential of the first request, and Request all that the agent had sent by then.
	Key, Request string
	// Results holds the output of each step so far.
	Results []string
}

// Script adds a task.
func (m *Model) Script(steps ...Step) *Task {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	task := &Task{Prompt: fmt.Sprintf("Play script_%d.", len(m.tasks)), model: m, number: len(m.tasks), steps: steps}
	m.tasks = append(m.tasks, task)
	return task
}

// Seen returns what has reached the model so far.
func (t *Task) Seen() Seen {
	t.model.mutex.Lock()
	defer t.model.mutex.Unlock()
	seen := t.seen
	seen.Results = slices.Clone(seen.Results)
	return seen
}

func (m *Model) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c := &conversation{model: m}
	c.Key = cmp.Or(r.Header.Get("X-Api-Key"), strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
	switch {
	case strings.HasSuffix(r.URL.Path, "/v1/messages"):
		body, _ := io.ReadAll(r.Body) // a short one fails to decode
		w.Header().Set("Content-Type", "text/event-stream")
		for _, event := range c.messages(body) {
			data, _ := json.Marshal(event)
			fmt.Fprintf(w, "event: %s\ndata: %s\n\n", event["type"], data)
		}
	case strings.HasSuffix(r.URL.Path, "/v1/responses"):
		websocket.Server{Handler: c.serveSocket}.ServeHTTP(w, r)
	default:
		http.NotFound(w, r)
	}
}

type object = map[string]any

// conversation is one HTTP request or one WebSocket, on which each message adds to those before.
type conversation struct {
	model *Model
	Seen
}

// A prompt names a task, and a tool call's ID a task and one of its steps.
var scriptName = regexp.MustCompile(`script_(\d+)(?:_step_(\d+))?`)

// next takes a request and its tool results by call ID. It returns the next step and the ID for
// its call, or nil if the model should answer.
func (c *conversation) next(request []byte, results map[string]string) (step *Step, id string) {
	c.Request += string(request)
	name := scriptName.FindStringSubmatch(c.Request)
	if name == nil {
		return nil, ""
	}
	c.model.mutex.Lock()
	defer c.model.mutex.Unlock()
	number, _ := strconv.Atoi(name[1])
	task := c.model.tasks[number]
	if task.seen.Request == "" {
		task.seen = c.Seen
	}
	for len(task.seen.Results) < len(task.steps) {
		id = fmt.Sprintf("script_%d_step_%d", task.number, len(task.seen.Results))
		result, done := results[id]
		if !done {
			return &task.steps[len(task.seen.Results)], id
		}
		task.seen.Results = append(task.seen.Results, result)
	}
	return nil, ""
}

// text is a tool's result, which both APIs give as a string or as a list of parts.
type text string

func (t *text) UnmarshalJSON(data []byte) error {
	var parts []struct{ Text string }
	if json.Unmarshal(data, &parts) != nil {
		return json.Unmarshal(data, (*string)(t))
	}
	for _, part := range parts {
		*t += text(part.Text)
	}
	return nil
}

func encode(value any) string {
	data, _ := json.Marshal(value) // strings and maps of them always encode
	return string(data)
}
