package agentrun

import (
	"slices"
	"strings"

	"github.com/imgtool/imgtool/images/internal/overlay"
	"github.com/imgtool/imgtool/internal/grants"
	"github.com/imgtool/imgtool/internal/publicip"
	"github.com/imgtool/imgtool/shim/egress"
	"github.com/imgtool/imgtool/shim/measure"
	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/shim/policyfile"
	"github.com/imgtool/imgtool/shim/yamlfile"
)

// runPolicy is the operator's policy file, which is laid over the image's own policy.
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

// digest returns the SHA-256 of the operator's file, or without one that of the image's policy.
func (p *runPolicy) digest(baked policy.Policy) string {
	if p.doc == nil {
		return measure.Policy(baked.Encode())
	}
	return p.doc.Digest
}

// over returns the run's policy. A key that the operator leaves out keeps the image's value, since
// the default may be looser. The warnings name what the image thereby grants itself, and what it
// asks for in vain.
func (p *runPolicy) over(baked policy.Policy) (file *policyfile.File, warnings []string, err error) {
	asked, err := overlay.Policy(baked, p.doc)
	if err != nil {
		return nil, nil, err
	}
	file = new(*p.File)
	if file.Policy, err = overlay.Policy(withoutHostAccess(baked), p.doc); err != nil {
		return nil, nil, err
	}
	granted := grants.Of(file.Policy)
	if own := except(granted, grants.Of(p.Policy)); own != "" {
		warnings = append(warnings, "the image's own policy loosens this run: "+own+
			"; to accept or replace that, set these keys in --policy FILE")
	}
	if ignored := except(grants.Of(asked), granted); ignored != "" {
		warnings = append(warnings, "ignoring these entries of the image's own policy: "+ignored+
			"; only --policy FILE can allow a socket or a private address")
	}
	return file, warnings, nil
}

// withoutHostAccess drops what leads to this machine or its network, which is not an image's to
// grant. A name that resolves to a private address stays closed, since the keeper wants the address
// listed too.
func withoutHostAccess(p policy.Policy) policy.Policy {
	p.Launch.AllowSockets = nil
	p.Egress.Allow = slices.DeleteFunc(slices.Clone(p.Egress.Allow), func(entry string) bool {
		rule, err := egress.Parse(entry)
		return err != nil || !publicip.Rule(rule)
	})
	return p
}

// except lists the grants that are not among the others.
func except(all, others []grants.Grant) string {
	var left []string
	for _, grant := range all {
		if !slices.Contains(others, grant) {
			left = append(left, grant.Key+" "+grant.Value)
		}
	}
	return strings.Join(left, ", ")
}
