// Package overlay lays a policy document over a policy: a spec's over the one that it extends, and
// a run's over the image's.
package overlay

import (
	"slices"

	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/shim/policyfile"
	"github.com/imgtool/imgtool/shim/yamlfile"
)

// Policy returns base with each key that the document sets replaced, except that protected refs
// and paths only ever grow. It decodes the document as policyfile does, so the two can't disagree
// on which keys are set. The document may be nil.
func Policy(base policy.Policy, doc *yamlfile.Doc) (policy.Policy, error) {
	if doc == nil {
		return base, nil
	}
	file := policyfile.File{Policy: base}
	if err := doc.Decode(&file); err != nil {
		return policy.Policy{}, err
	}
	file.Git.Protected = union(base.Git.Protected, file.Git.Protected)
	file.Git.ProtectedPaths = union(base.Git.ProtectedPaths, file.Git.ProtectedPaths)
	return file.Policy, nil
}

func union(base, more []string) []string {
	all := slices.Clone(base)
	for _, pattern := range more {
		if !slices.Contains(all, pattern) {
			all = append(all, pattern)
		}
	}
	return all
}
