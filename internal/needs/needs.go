// Package needs says which features a policy file needs of a gate. It is apart from package
// features so that the entrypoint links no YAML code.
package needs

import (
	"slices"

	"github.com/imgtool/imgtool/internal/features"
	"github.com/imgtool/imgtool/shim/policyfile"
)

// Of returns the features that the file's keys need.
func Of(file *policyfile.File) features.Set {
	needed := features.Of(file.Encode())
	if len(file.Services) > 0 {
		needed = append(needed, features.Services)
	}
	if slices.ContainsFunc(file.Repositories, func(r policyfile.Repository) bool { return r.Forge != "" }) {
		needed = append(needed, features.Forge)
	}
	return needed
}
