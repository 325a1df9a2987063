// Package policyfile reads a policy as users write it: YAML, in a file or under a spec's policy
// key.
package policyfile

import (
	"errors"
	"path/filepath"
	"strconv"

	"github.com/imgtool/imgtool/internal/agents"
	"github.com/imgtool/imgtool/shim/egress"
	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/shim/yamlfile"
)

// File is a policy with the part that only the keeper sees.
type File struct {
	// Policy has the default for every key that the file leaves out.
	policy.Policy `yaml:",inline"`
	// Repositories, Services and Agent are never baked into an image.
	Repositories []Repository `yaml:"repositories,omitempty"`
	Services     []Service    `yaml:"services,omitempty"`
	// Agent names a built-in agent. Once loaded, Services includes its service.
	Agent string `yaml:"agent,omitempty"`

	// DBus is never baked into an image either. Only imgtool run serves it.
	DBus DBus `yaml:"dbus,omitempty"`

	// NamesRealGit and NamesUser tell a value that the user gave from a default that build and
	// harden should fill in.
	NamesRealGit bool `yaml:"-"`
	NamesUser    bool `yaml:"-"`

	// listed is Services as the user wrote them, once an agent has changed that list.
	listed []Service
}

// Load reads a policy file. The empty path gives the default policy.
func Load(path string) (*File, error) {
	if path == "" {
		return FromDoc(nil)
	}
	doc, err := yamlfile.Read(path)
	if err != nil {
		return nil, err
	}
	return FromDoc(doc)
}

// FromDoc reads a policy from a document or part of one. Nil gives the default policy.
func FromDoc(doc *yamlfile.Doc) (*File, error) {
	file := &File{Policy: policy.Default()}
	if doc == nil {
		return file, nil
	}
	if err := checkVersion(doc); err != nil {
		return nil, err
	}
	if err := doc.Decode(file); err != nil {
		return nil, err
	}
	file.NamesRealGit = doc.Sub("git.real") != nil
	file.NamesUser = doc.Sub("launch.user") != nil
	// A list whose entries are all commented out must not switch the rules off.
	if files := doc.Sub("files"); files != nil && file.Files.Writable == nil {
		file.Files.Writable = []string{}
	}

	if wrong, ok := errors.AsType[*policy.ValueError](file.Validate()); ok {
		return nil, doc.Errorf(wrong.Key, "%w", wrong.Err)
	}
	for i, entry := range file.Egress.Allow {
		if _, err := egress.Parse(entry); err != nil {
			return nil, doc.Errorf("egress.allow."+strconv.Itoa(i), "%w", err)
		}
	}
	for i := range file.Repositories {
		if key, err := file.Repositories[i].resolve(filepath.Dir(doc.Name)); err != nil {
			return nil, doc.Errorf("repositories."+strconv.Itoa(i)+"."+key, "%w", err)
		}
	}
	for i := range file.Services {
		// A list whose entries are all commented out is empty, and must not come to mean all.
		var keys map[string]any
		_ = doc.Sub("services." + strconv.Itoa(i)).Decode(&keys) // it has been decoded as a Service
		if list, given := keys["methods"]; given && list == nil {
			file.Services[i].Methods = []string{}
		}
		if key, err := file.Services[i].resolve(filepath.Dir(doc.Name)); err != nil {
			return nil, doc.Errorf("services."+strconv.Itoa(i)+"."+key, "%w", err)
		}
	}
	for i, call := range file.DBus.Allow {
		if key, err := call.check(); err != nil {
			return nil, doc.Errorf("dbus.allow."+strconv.Itoa(i)+"."+key, "%w", err)
		}
	}
	if file.Agent != "" {
		agent, err := agents.Find(file.Agent)
		if err != nil {
			return nil, doc.Errorf("agent", "%w", err)
		}
		file.setAgent(agent)
	}
	return file, nil
}

// checkVersion comes first, since a later version's keys would all be reported as mistakes.
func checkVersion(doc *yamlfile.Doc) error {
	p := policy.Default()
	if version := doc.Sub("version"); version != nil {
		if err := version.Decode(&p.Version); err != nil {
			return err
		}
	}
	if wrong, ok := errors.AsType[*policy.ValueError](p.Validate()); ok {
		return doc.Errorf(wrong.Key, "%w", wrong.Err)
	}
	return nil
}
