package agentrun

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/internal/agents"
	"github.com/imgtool/imgtool/internal/briefing"
	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/keeper"
)

// furnishHome gives the command the operator's git identity, a built-in agent's settings, and its
// variables.
func (s *session) furnishHome(context.Context) error {
	name, email := s.identity()
	var files map[string]string
	if agent, err := agents.Find(s.file.Agent); err == nil {
		var env []string
		rules := keeper.Rules(s.file)
		if s.options.Named != nil {
			rules = briefing.ForNamedRun(rules)
		}
		env, files = agent.Setup(s.launch.WorkDir, rules)
		s.launch.Env = append(s.launch.Env, env...)
		// Without an identity, the agent's first commit would fail.
		name, email = cmp.Or(name, agent.Name), cmp.Or(email, agent.Name+"@sandbox.invalid")
	}
	s.launch.Env = append(s.launch.Env, s.env...)

	home := map[string]string{}
	// Of git's settings this file counts least, so the image's, the repository's and the agent's win.
	if text := s.gitConfig + gitSetting("user", "name", name) + gitSetting("user", "email", email); text != "" {
		home[".config/git/config"] = text
	}
	for _, path := range slices.Sorted(maps.Keys(files)) {
		if inHome, found := strings.CutPrefix(path, "~/"); found {
			home[inHome] = files[path]
		} else if err := s.texts.mount(path, []byte(files[path])); err != nil {
			return err
		}
	}
	return s.texts.mountFolder(gate.HomeFiles, home)
}

// gitSetting returns the lines of a git config file that set a value, unless it is empty.
func gitSetting(section, key, value string) string {
	if value == "" {
		return ""
	}
	value = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace(value)
	return fmt.Sprintf("[%s]\n\t%s = \"%s\"\n", section, key, value)
}
