// Package agents describes the coding agents that imgtool knows: the API whose key the keeper holds
// for each, and the settings with which it starts in a container.
package agents

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
)

// Agent is one row of the table.
type Agent struct {
	// Name is also the name of its built-in spec.
	Name string
	// URL, Header and Placeholder are those of its service, as in a policy.
	URL, Header, Placeholder string
	// SettingsURL, if set, is where it reads the settings of the key's organisation. Only GET gets
	// the key there.
	SettingsURL string
	// Keys are the operator's variables that may hold the key, in the order in which they are tried.
	Keys []string

	env []string
	// In a file's text, {briefing} stands for the briefing. {"briefing"} and {"workspace"} stand for
	// those values as strings of JSON or TOML.
	files map[string]string
}

// Names lists the agents.
func Names() []string {
	var names []string
	for _, a := range table {
		names = append(names, a.Name)
	}
	return names
}

// Find returns the agent of that name, or an error that lists the names.
func Find(name string) (Agent, error) {
	i := slices.Index(Names(), name)
	if i < 0 {
		return Agent{}, fmt.Errorf("there is no built-in agent %q; choose from %s", name, strings.Join(Names(), ", "))
	}
	return table[i], nil
}

// Key returns the first of Keys that has a value. If none has, it returns the first, and false.
func (a Agent) Key() (variable string, found bool) {
	for _, name := range a.Keys {
		if strings.TrimSpace(os.Getenv(name)) != "" {
			return name, true
		}
	}
	return a.Keys[0], false
}

// Setup returns the container's variables, as NAME=VALUE, and its files' texts by path. A path that
// starts with ~/ is to be copied into the agent's home if it is missing there, and any other mounted
// read-only. workspace is where the command starts, and briefing is Markdown for the model.
func (a Agent) Setup(workspace, briefing string) (env []string, files map[string]string) {
	fill := strings.NewReplacer("{briefing}", briefing, `{"briefing"}`, quote(briefing), `{"workspace"}`, quote(workspace))
	files = map[string]string{}
	for path, text := range a.files {
		files[path] = fill.Replace(text)
	}
	return slices.Clone(a.env), files
}

// quote returns a string that both JSON and TOML read. Only TOML needs DEL escaped.
func quote(text string) string {
	quoted, _ := json.Marshal(text) // a string always encodes
	return strings.ReplaceAll(string(quoted), "\x7f", `\u007f`)
}
