package static

import (
	"slices"

	"github.com/imgtool/imgtool/internal/grants"
	"github.com/imgtool/imgtool/layers"
	"github.com/imgtool/imgtool/layers/tree"
	"github.com/imgtool/imgtool/shim/egress"
	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/measure"
	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/verify/internal/check"
)

const hardenWithPolicy = "run imgtool harden --policy FILE on the image"

func (img *Image) readPolicy() {
	f, _ := img.directFile(gate.PolicyFile)
	if f == nil {
		return
	}
	img.policyText, img.policyErr = img.tree.Contents(img.ctx, f)
	if img.policyErr != nil {
		img.recordSourceError(img.policyErr)
		return
	}
	p, err := policy.Parse([]byte(img.policyText))
	if err == nil {
		_, err = egress.ParseAll(p.Egress.Allow)
	}
	img.policyErr = err
	if err == nil {
		img.Policy = &p
	}
}

func policyFile(img *Image) []check.Result {
	f, found := img.directFile(gate.PolicyFile)
	if f == nil {
		return found
	}
	if img.policyErr != nil {
		return []check.Result{img.atPolicy(fail(hardenWithPolicy, "%s is not valid: %v", gate.PolicyFile, img.policyErr))}
	}
	if digest, label := measure.Policy([]byte(img.policyText)), img.config.Config.Labels[layers.LabelPolicy]; digest != label {
		return []check.Result{img.atPolicy(fail(hardenWithPolicy,
			"%s is %s, and the label %s says %q", gate.PolicyFile, digest, layers.LabelPolicy, label))}
	}
	return img.checkUsable(gate.PolicyFile, tree.Read)
}

func (img *Image) atPolicy(r check.Result) check.Result {
	return img.at(gate.PolicyFile, img.tree.Resolve(gate.PolicyFile).Layer, r)
}

func policyStrictness(img *Image) []check.Result {
	const remedy = "if that is meant, require it with --policy FILE; otherwise take it out and " + hardenWithPolicy
	var found []check.Result
	for _, grant := range grants.Of(*img.Policy) {
		found = append(found, img.atPolicy(warn(remedy, "%s", grant)))
	}
	return found
}

// policyMatch compares the image's policy with the required one. It ignores the order within a
// list, and also git.real and launch.user where the required policy leaves them for harden to fill
// in.
func policyMatch(img *Image) []check.Result {
	got, want := img.Policy, img.required
	var found []check.Result
	compare := func(key string, got, want []string) {
		for _, value := range got {
			if !slices.Contains(want, value) {
				found = append(found, img.atPolicy(fail(hardenWithPolicy, "%s has %s, which the required policy lacks", key, value)))
			}
		}
		for _, value := range want {
			if !slices.Contains(got, value) {
				found = append(found, img.atPolicy(fail(hardenWithPolicy, "%s lacks %s, which the required policy has", key, value)))
			}
		}
	}
	compare("git.lanes", got.Git.Lanes, want.Git.Lanes)
	compare("git.protected", got.Git.Protected, want.Git.Protected)
	compare("git.protected_paths", got.Git.ProtectedPaths, want.Git.ProtectedPaths)
	compare("git.workspaces", got.Git.Workspaces, want.Git.Workspaces)
	compare("git.project", listOf(got.Git.Project), listOf(want.Git.Project))
	compare("launch.allow_sockets", got.Launch.AllowSockets, want.Launch.AllowSockets)
	compare("egress.allow", got.Egress.Allow, want.Egress.Allow)
	compare("files.writable", got.Files.Writable, want.Files.Writable)
	if want.NamesRealGit {
		compare("git.real", []string{got.Git.Real}, []string{want.Git.Real})
	}
	if want.NamesUser {
		compare("launch.user", []string{fullUser(got.Launch)}, []string{fullUser(want.Launch)})
	}
	return found
}

func listOf(value string) []string { return []string{value}[:min(len(value), 1)] }

func fullUser(l policy.Launch) string {
	uid, gid, _ := l.IDs()
	return tree.User{UID: uint32(uid), GID: uint32(gid)}.String()
}
