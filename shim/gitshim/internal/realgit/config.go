package realgit

import (
	"context"
	"slices"
	"strings"
)

// Setting is one line of configuration.
type Setting struct {
	// Scope is "command" for what the command line or the environment gave.
	Scope string
	// Key is in lower case, but for a subsection.
	Key, Value string
}

// Config is the configuration from every source, in the order in which git reads it.
type Config []Setting

// Config returns the configuration that the command would run under.
func (g Git) Config(ctx context.Context) (Config, error) {
	out, err := g.Output(ctx, "config", "--list", "--show-scope", "-z")
	if err != nil {
		return nil, err
	}
	var config Config
	for fields := strings.Split(out, "\x00"); len(fields) >= 2; fields = fields[2:] {
		key, value, hasValue := strings.Cut(fields[1], "\n")
		if !hasValue {
			value = "true"
		}
		config = append(config, Setting{Scope: fields[0], Key: key, Value: value})
	}
	return config, nil
}

// Get returns the last setting of any of the keys.
func (c Config) Get(keys ...string) (string, bool) {
	for _, s := range slices.Backward(c) {
		if slices.Contains(keys, s.Key) {
			return s.Value, true
		}
	}
	return "", false
}

// Alias returns the text of an alias, whose name git reads without regard to case.
func (c Config) Alias(name string) (string, bool) {
	for _, s := range slices.Backward(c) {
		rest, found := strings.CutPrefix(s.Key, "alias.")
		if found && len(rest) == len(name) && strings.EqualFold(rest, name) {
			return s.Value, true
		}
	}
	return "", false
}

// IsOff reports whether a value is one of git's usual spellings of false.
func IsOff(value string) bool {
	return slices.Contains([]string{"", "0", "false", "no", "off"}, strings.ToLower(value))
}
