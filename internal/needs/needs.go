// Package needs says which features a policy file needs of a gate. It is apart from package
// features so that the entrypoint links no YAML code.
package needs

import (
	"github.com/imgtool/imgtool/internal/features"
	"github.com/imgtool/imgtool/shim/policyfile"
)

// Of returns the features that the file's keys need.
func Of(file *policyfile.File) features.Set {
	needed := features.Of(file.Encode())
	if len(file.Services) > 0 {
		needed = append(needed, features.Services)
	}
	return needed
}
