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
	usualKey := f.setAgent(agent)
	if variable, found := agent.Key(); usualKey && !found {
		return fmt.Errorf("%s needs an API key; export %s, which stays outside the container "+
			"(sudo passes it on only with --preserve-env=%s)", name, strings.Join(agent.Keys, " or "), variable)
	}
	return nil
}

// setAgent adds the agent's services, and reports whether they take the key from its usual variable.
// A listed service comes first if it covers the agent's URL, or has its placeholder, as a gateway does.
func (f *File) setAgent(agent agents.Agent) (usualKey bool) {
	if f.listed == nil {
		f.listed = append([]Service{}, f.Services...)
	}
	f.Agent, f.Services = agent.Name, slices.Clone(f.listed)
	if f.serviceFor(agent.URL) == nil {
		if slices.ContainsFunc(f.Services, func(s Service) bool { return s.Placeholder == agent.Placeholder }) {
			return false
		}
		variable, _ := agent.Key()
		f.Services = append(f.Services, Service{URL: agent.URL, Credential: Credential{Env: variable}})
		usualKey = true
	}
	model := f.serviceFor(agent.URL)
	if model.Placeholder == "" {
		model.Header, model.Placeholder = cmp.Or(model.Header, agent.Header), agent.Placeholder
	}
	if agent.SettingsURL != "" && f.serviceFor(agent.SettingsURL) == nil {
		settings := *model
		settings.URL, settings.Methods, settings.Placeholder = agent.SettingsURL, []string{"GET"}, ""
		f.Services = append(f.Services, settings)
	}
	return usualKey
}

// serviceFor returns the service with the longest URL that covers url, or nil.
func (f *File) serviceFor(url string) (found *Service) {
	for i, s := range f.Services {
		covers := strings.HasPrefix(url, strings.TrimSuffix(s.URL, "/")+"/")
		if covers && (found == nil || len(s.URL) > len(found.URL)) {
			found = &f.Services[i]
		}
	}
	return found
}
