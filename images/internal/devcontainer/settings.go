package devcontainer

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/tailscale/hujson"

	"github.com/imgtool/imgtool/images/internal/textfile"
	"github.com/imgtool/imgtool/layers"
)

// metadataLabel is where an image that was made for dev containers keeps settings of its own.
const metadataLabel = "devcontainer.metadata"

// shellCommand takes the place of the image's own program, which a dev container doesn't start.
var shellCommand = []string{"/bin/sh", "-c", "command -v bash >/dev/null && exec bash; exec sh"}

// settings are the keys that a file and an image's label both may have.
type settings struct {
	containerUser, remoteUser, overrideCommand member
	containerEnv, remoteEnv                    object
}

// outcome is what settings make of an image's config.
type outcome struct {
	env                       map[string]string
	containerUser, remoteUser string
	keepCommand               bool
}

func takeSettings(keys *object) settings {
	return settings{
		containerUser: keys.take("containerUser"), remoteUser: keys.take("remoteUser"), overrideCommand: keys.take("overrideCommand"),
		containerEnv: keys.take("containerEnv").object(), remoteEnv: keys.take("remoteEnv").object(),
	}
}

// Configure returns the image's config as the dev container has it, with notes on the image's own
// settings. The agent stands where an editor's terminal would, so it gets remoteUser and remoteEnv.
func (c *Container) Configure(config v1.Config) (v1.Config, []string, error) {
	out := &outcome{env: map[string]string{}}
	for _, entry := range config.Env {
		name, value, _ := strings.Cut(entry, "=")
		out.env[name] = value
	}
	notes, err := c.applyLabel(out, config.Labels[metadataLabel])
	if err != nil {
		return config, nil, err
	}
	c.settings.applyTo(out, c.scope)

	config = *config.DeepCopy()
	config.Env, config.WorkingDir = nil, c.scope.workspace
	for _, name := range slices.Sorted(maps.Keys(out.env)) {
		config.Env = append(config.Env, name+"="+out.env[name])
	}
	config.User = cmp.Or(out.remoteUser, out.containerUser, config.User)
	if !out.keepCommand {
		if len(config.Entrypoint) > 0 {
			notes = append(notes, `the image's entrypoint is left out, as in a dev container; keep it with "overrideCommand": false`)
		}
		config.Entrypoint, config.Cmd = nil, shellCommand
	}
	if c.title != "" {
		config.Labels = maps.Collect(maps.All(config.Labels))
		config.Labels["org.opencontainers.image.title"] = c.title
	}
	return config, notes, nil
}

// applyLabel applies the image's own settings, which are one object or a list of them.
func (c *Container) applyLabel(out *outcome, label string) ([]string, error) {
	if label == "" {
		return nil, nil
	}
	doc := &document{File: textfile.File{Path: "the image's label " + metadataLabel, Text: label}}
	root, err := doc.parse()
	if err != nil {
		return nil, err
	}
	entries := []hujson.Value{{Value: root.value}}
	if list, ok := root.value.(*hujson.Array); ok {
		entries = list.Elements
	}
	// An image must not get to read this machine's variables.
	hidden := c.scope
	hidden.hideLocalEnv = true
	others := map[string]bool{}
	for _, entry := range entries {
		keys := member{doc: doc, value: entry.Value}.object()
		keys.take("id") // a feature that the image holds already
		takeSettings(&keys).applyTo(out, hidden)
		for _, m := range keys {
			others[m.key] = true
		}
	}
	if len(others) > 0 {
		doc.notes = append(doc.notes, fmt.Sprintf("%s: not honoured: %s", doc.Path, strings.Join(slices.Sorted(maps.Keys(others)), ", ")))
	}
	return doc.notes, doc.err
}

func (s settings) applyTo(out *outcome, in scope) {
	out.containerUser = cmp.Or(strings.TrimSpace(in.expand(s.containerUser).text), out.containerUser)
	out.remoteUser = cmp.Or(strings.TrimSpace(in.expand(s.remoteUser).text), out.remoteUser)
	if s.overrideCommand.isSet() {
		typed := s.overrideCommand.text()
		if typed != "true" && typed != "false" {
			s.overrideCommand.fail("write true or false")
		}
		out.keepCommand = typed == "false"
	}
	out.setEnv(s.containerEnv, in)
	out.setEnv(s.remoteEnv, in)
}

// setEnv keeps this machine's variables out of the image: they are how people pass their tokens to
// a dev container.
func (out *outcome) setEnv(variables object, in scope) {
	in.containerEnv, in.hideLocalEnv = maps.Clone(out.env), true
	if in.containerEnv["PATH"] == "" {
		in.containerEnv["PATH"] = layers.DefaultPath
	}
	for _, m := range variables {
		switch value := in.expand(m); {
		case m.name == "" || strings.ContainsAny(m.name, "=\x00"):
			m.fail("%q is not a variable's name; write \"NAME\": \"VALUE\"", m.name)
		case !m.isSet():
			delete(out.env, m.name)
		case value.noDefault:
			m.note("not honoured: it would put this machine's %s into the image; pass it to imgtool run with -e", value.local)
		case value.local != "":
			m.note("takes its default, since this machine's %s stays out of the image", value.local)
			fallthrough
		default:
			out.env[m.name] = value.text
		}
	}
}
