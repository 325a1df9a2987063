package spec

import (
	"cmp"
	"fmt"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// stepEntry is an entry of run: a command, or a map that holds one.
type stepEntry struct {
	Command string        `yaml:"command"`
	User    string        `yaml:"user"`
	WorkDir string        `yaml:"workdir"`
	Caches  []string      `yaml:"caches"`
	Secrets []secretEntry `yaml:"secrets"`
}

type secretEntry struct {
	File string `yaml:"file"`
	Env  string `yaml:"env"`
	To   string `yaml:"to"`
}

func (e *stepEntry) UnmarshalYAML(node *yaml.Node) error {
	switch node.Kind {
	case yaml.SequenceNode:
		return fmt.Errorf("line %d: run: a step is a line for the shell, not a list; quote one that starts with [", node.Line)
	case yaml.ScalarNode:
		e.Command = node.Value
		return nil
	}
	type longForm stepEntry
	return node.Decode((*longForm)(e))
}

func (src *source) step(entry stepEntry, key string) (Step, error) {
	step := Step{Command: entry.Command, User: entry.User, WorkDir: entry.WorkDir, Caches: entry.Caches}
	if strings.TrimSpace(step.Command) == "" {
		return step, src.Errorf(key, "this step has no command; add command: followed by a line for the shell")
	}
	if err := cmp.Or(src.checkUser(key+".user", step.User), src.checkPath(key+".workdir", cmp.Or(step.WorkDir, "/"))); err != nil {
		return step, err
	}
	for i, cache := range step.Caches {
		cacheKey := key + ".caches." + strconv.Itoa(i)
		if err := src.checkPath(cacheKey, cache); err != nil {
			return step, err
		}
		if path.Clean(cache) == "/" {
			return step, src.Errorf(cacheKey, "a cache would hide the whole image; name a folder in it")
		}
	}
	for i, entry := range entry.Secrets {
		secret, err := src.secret(entry, key+".secrets."+strconv.Itoa(i))
		if err != nil {
			return step, err
		}
		step.Secrets = append(step.Secrets, secret)
	}
	return step, nil
}

func (src *source) secret(entry secretEntry, key string) (Secret, error) {
	secret := Secret{Env: entry.Env, To: entry.To}
	secret.Errorf = func(format string, args ...any) error { return src.Errorf(key, format, args...) }
	switch {
	case (entry.File == "") == (entry.Env == ""):
		return secret, src.Errorf(key, "a secret comes from one place; write file: PATH or env: NAME")
	case entry.File != "":
		secret.File = src.local(entry.File)
		secret.To = cmp.Or(entry.To, "/run/secrets/"+filepath.Base(entry.File))
	case !variablePattern.MatchString(entry.Env):
		// Not quoted: it may be the secret itself.
		return secret, src.Errorf(key+".env", "this is not a variable's name; write the name alone, without $ or its value")
	}
	return secret, src.checkPath(key+".to", cmp.Or(secret.To, "/"))
}
