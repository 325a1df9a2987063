// Package features names what a gate can do, so that imgtool and the keeper can work with the gates
// of earlier releases. A key of policy.json is a feature of the same name, such as git.lanes.
package features

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// Set is a list of features.
type Set []string

var (
	// Release1 is what every gate and keeper can do. It never changes.
	Release1 = Set{"egress.allow", "git.lanes", "git.protected", "git.real", "git.workspaces", "launch.allow_sockets", "launch.user"}
	// Release2 and the sets of later releases never change either.
	Release2 = slices.Concat(Release1, Set{"git.protected_paths", RealURLs, Services, Forge})
	Release3 = slices.Concat(Release2, Set{Home, Publish, Exec, Watch})
	// Current is what this release's gate and keeper can do. A new feature is added here.
	Current = slices.Concat(Release3, Set{"files.writable", "git.project", Pods})
)

// The features that are no keys of policy.json.
const (
	// RealURLs is a gate that trusts the keeper's certificate authority, and so needs no rewritten
	// URLs.
	RealURLs = "real-urls"
	// Services is a gate that sets the services' placeholders.
	Services = "services"
	// Forge is a gate that has deny-gate pr.
	Forge = "repositories.forge"
	// Home is a gate that makes the command's home, and copies gate.HomeFiles into it.
	Home = "home"
	// Publish is a gate that takes connections from the keeper to the container's ports.
	Publish = "publish"
	// Exec is a gate that starts more commands when the keeper asks.
	Exec = "exec"
	// Watch is a gate that follows changes of what the keeper lets it reach.
	Watch = "watch"
	// Pods is a gate that proves a NetworkPolicy, and whose keeper imgtool can run in a pod.
	Pods = "pods"
)

// Of returns the features that an encoded policy needs of a gate: the keys that it holds. A key
// that came after release 1 is left out of the encoding while it is empty, and so is needed only
// when used.
func Of(policyJSON []byte) Set {
	var sections map[string]any
	_ = json.Unmarshal(policyJSON, &sections) // policy.Encode writes it
	var needed Set
	for name, section := range sections {
		keys, nested := section.(map[string]any)
		for key := range keys {
			needed = append(needed, name+"."+key)
		}
		if !nested && name != "version" {
			needed = append(needed, name)
		}
	}
	slices.Sort(needed)
	return needed
}

// Common returns the features that both sets have.
func (s Set) Common(other Set) Set {
	return slices.DeleteFunc(slices.Clone(s), func(name string) bool { return !slices.Contains(other, name) })
}

// Remedy is what to do about an error from Require.
const Remedy = "upgrade the gate with imgtool harden IMAGE --to IMAGE"

// Require fails unless a gate with these features has all that are needed.
func (s Set) Require(needed Set) error {
	missing := slices.DeleteFunc(slices.Clone(needed), func(name string) bool { return slices.Contains(s, name) })
	if len(missing) > 0 {
		return fmt.Errorf("the image's gate can't enforce the policy's %s", strings.Join(missing, ", "))
	}
	return nil
}
