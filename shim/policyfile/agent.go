package policyfile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/internal/agents"
)

// UseAgent prepares the file for a run of the named agent, in place of the one that the file names.
// An empty name keeps the file's, if it has one. It fails if the agent's key is missing, which Load
// does not check, since only a run needs the key.
func (f *File) UseAgent(name string) error {
	if name = cmp.Or(name, f.Agent); name == "" {
		return nil
	}
	agent, err := agents.Find(name)
	if err != nil {
		return err
	}
	added := f.setAgent(agent)
	if variable, found := agent.Key(); added && !found {
		return fmt.Errorf("%s needs an API key; export %s, which stays outside the container "+
			"(sudo passes it on only with --preserve-env=%s)", name, strings.Join(agent.Keys, " or "), variable)
	}
	return nil
}

// setAgent adds the agent's service, and reports whether it did. A listed service takes its place
// if it has the agent's placeholder, as a gateway does, or covers the agent's URL.
func (f *File) setAgent(agent agents.Agent) (added bool) {
	if f.listed == nil {
		f.listed = append([]Service{}, f.Services...)
	}
	f.Agent, f.Services = agent.Name, slices.Clone(f.listed)
	if slices.ContainsFunc(f.Services, func(s Service) bool { return s.Placeholder == agent.Placeholder }) {
		return false
	}
	for i, s := range f.Services {
		if !strings.HasPrefix(agent.URL, strings.TrimSuffix(s.URL, "/")+"/") {
			continue
		}
		if s.Placeholder == "" {
			f.Services[i].Header, f.Services[i].Placeholder = cmp.Or(s.Header, agent.Header), agent.Placeholder
		}
		return false
	}
	variable, _ := agent.Key()
	f.Services = append(f.Services, Service{
		URL: agent.URL, Credential: Credential{Env: variable}, Header: agent.Header, Placeholder: agent.Placeholder,
	})
	return true
}
