package agentrun

import (
	"slices"

	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/shim/policyfile"
	"github.com/imgtool/imgtool/shim/yamlfile"
)

// runPolicy is the file given for a run, which is laid over the image's own policy.
type runPolicy struct {
	*policyfile.File
	doc *yamlfile.Doc
}

func loadPolicy(name string) (*runPolicy, error) {
	p := &runPolicy{}
	var err error
	if name != "" {
		if p.doc, err = yamlfile.Read(name); err != nil {
			return nil, err
		}
	}
	p.File, err = policyfile.FromDoc(p.doc)
	return p, err
}

// over keeps the image's value for each key that the file leaves out, since the default may be looser.
// Refs that the image protects stay protected.
func (p *runPolicy) over(baked policy.Policy) *policyfile.File {
	file := *p.File
	for key, list := range map[string]struct {
		run   *[]string
		baked []string
	}{
		"git.lanes":            {&file.Git.Lanes, baked.Git.Lanes},
		"git.workspaces":       {&file.Git.Workspaces, baked.Git.Workspaces},
		"launch.allow_sockets": {&file.Launch.AllowSockets, baked.Launch.AllowSockets},
		"egress.allow":         {&file.Egress.Allow, baked.Egress.Allow},
	} {
		if p.doc == nil || p.doc.Sub(key) == nil {
			*list.run = list.baked
		}
	}
	if !file.NamesRealGit {
		file.Git.Real = baked.Git.Real
	}
	if !file.NamesUser {
		file.Launch.User = baked.Launch.User
	}
	added := slices.DeleteFunc(slices.Clone(file.Git.Protected), func(ref string) bool { return slices.Contains(baked.Git.Protected, ref) })
	file.Git.Protected = slices.Concat(baked.Git.Protected, added)
	return &file
}
