// Package policyedit adds and removes entries of a policy file's egress.allow. It edits the text, so
// that the owner's comments and layout stay.
package policyedit

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/imgtool/imgtool/internal/forgeways"
	"github.com/imgtool/imgtool/internal/giturl"
	"github.com/imgtool/imgtool/internal/publicip"
	"github.com/imgtool/imgtool/shim/egress"
	"github.com/imgtool/imgtool/shim/policyfile"
	"github.com/imgtool/imgtool/shim/yamlfile"
)

// Allow adds an entry to the file's egress.allow, unless it is there. It refuses a repository's forge.
//
// image is the egress.allow of the image's own policy. A file that sets the key replaces that list, so
// one that sets it for the first time gets the image's entries too, but for those that a run ignores.
func Allow(file, hostPort string, image ...string) error {
	err := edit(file, hostPort, image, func(policy *policyfile.File, rule egress.Rule) ([]string, error) {
		list := slices.Clone(policy.Egress.Allow)
		if slices.ContainsFunc(list, spells(rule)) {
			return list, nil
		}
		for _, r := range policy.Repositories {
			if address, _ := giturl.Parse(r.URL); forgeways.Of(address, r.API).Has(hostPort) {
				return nil, fmt.Errorf("that entry would open the forge of %s in full, past the git rules", r.URL)
			}
		}
		return append(list, hostPort), nil
	})
	if err != nil {
		return fmt.Errorf("%s is unchanged: %w; add %q to its egress.allow by hand", file, err, hostPort)
	}
	return nil
}

// Disallow removes an entry from the file's egress.allow, if it is there. It fails if a wildcard or
// a range would still allow the target. image is as for Allow.
func Disallow(file, hostPort string, image ...string) error {
	err := edit(file, hostPort, image, func(policy *policyfile.File, rule egress.Rule) ([]string, error) {
		list := slices.DeleteFunc(slices.Clone(policy.Egress.Allow), spells(rule))
		for _, entry := range list {
			wider, _ := egress.Parse(entry)
			if wider.AllowsName(rule.Name, rule.Port) || wider.AllowsAddr(rule.Prefix.Addr(), rule.Port) {
				return nil, fmt.Errorf("the wider entry %q allows the host", entry)
			}
		}
		return list, nil
	})
	if err != nil {
		return fmt.Errorf("%s is unchanged: %w; take %q out of its egress.allow by hand", file, err, hostPort)
	}
	return nil
}

func spells(rule egress.Rule) func(entry string) bool {
	return func(entry string) bool {
		other, _ := egress.Parse(entry)
		return other == rule
	}
}

// edit gives the file the list that change returns. That is the old one with entries taken out or
// appended.
func edit(file, hostPort string, image []string, change func(*policyfile.File, egress.Rule) ([]string, error)) error {
	rule, err := egress.Parse(hostPort)
	if err != nil {
		return err
	}
	image = slices.DeleteFunc(slices.Clone(image), func(entry string) bool {
		rule, err := egress.Parse(entry)
		return err != nil || !publicip.Rule(rule)
	})
	return rewrite(file, func(text string) (string, error) {
		want, written, err := meaning(file, text, image)
		if err != nil {
			return "", err
		}
		list, err := change(want, rule)
		if err != nil || slices.Equal(list, want.Egress.Allow) {
			return text, err
		}
		want.Egress.Allow = append([]string{}, list...)
		text = withList(text, written, list)
		if got, _, err := meaning(file, text, image); err != nil || !reflect.DeepEqual(got, want) {
			return "", errors.New("imgtool can't edit YAML of this form")
		}
		return text, nil
	})
}

// meaning returns the policy with the egress.allow that a run gets, and the entries that the text has.
func meaning(name, text string, image []string) (file *policyfile.File, written []string, err error) {
	doc, err := yamlfile.Parse(name, []byte(text))
	if err != nil {
		return nil, nil, err
	}
	if file, err = policyfile.FromDoc(doc); err != nil {
		return nil, nil, err
	}
	var over policyfile.File
	over.Egress.Allow = slices.Clone(image)
	err = doc.Decode(&over)
	written, file.Egress.Allow = file.Egress.Allow, append([]string{}, over.Egress.Allow...)
	return file, written, err
}
