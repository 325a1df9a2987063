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
// only ever grow. It decodes the document as policyfile does, so the two can't disagree on which
// keys are set. The document may be nil.
func Policy(base policy.Policy, doc *yamlfile.Doc) (policy.Policy, error) {
	if doc == nil {
		return base, nil
	}
	file := policyfile.File{Policy: base}
	if err := doc.Decode(&file); err != nil {
		return policy.Policy{}, err
	}
	protected := slices.Clone(base.Git.Protected)
	for _, ref := range file.Git.Protected {
		if !slices.Contains(protected, ref) {
			protected = append(protected, ref)
		}
	}
	file.Git.Protected = protected
	return file.Policy, nil
}
