// Package static holds the checks that need only an image's config and file tree.
package static

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/imgtool/imgtool/layers/startup"
	"github.com/imgtool/imgtool/layers/tree"
	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/shim/policyfile"
	"github.com/imgtool/imgtool/verify/internal/check"
)

// rule is one static check.
type rule struct {
	name string
	// passReason is the reason that a pass reports.
	passReason string
	needs      prerequisite
	// run returns the faults that it finds, and leaves their Name to Run.
	run func(*Image) []check.Result
}

// prerequisite is what a check can't run without.
type prerequisite int

const (
	needsGate prerequisite = 1 << iota
	needsUser
	needsPolicy
)

// rules are in the order of the report.
var rules = []rule{
	{"gate-layer", "the gate layer is there and matches its label", 0, gateLayer},
	{"gate-architecture", "the gate's programs are for the image's architecture", needsGate, gateArchitecture},
	{"gate-files", "no later layer changes, removes, shadows or redirects a gate file", needsGate, gateFiles},
	{"gate-writable", "the image's user can't write the gate, the policy or a folder above them", needsGate | needsUser, gateWritable},
	{"path", "the gate is first on PATH", 0, pathOrder},
	{"login-shell", "no start-up script was seen to put another git first", needsGate | needsUser, loginShell},
	{"entrypoint", "the image starts with the gate's entrypoint, and its own keeps the gate first", 0, entrypoint},
	{"user", "the image's user is not root", 0, nonRootUser},
	{"volumes", "no volume or mount covers the gate, the policy or the real git", 0, volumes},
	{"environment", "the config sets no variable that steers the gate", 0, environment},
	{"policy", "the policy is valid and matches its label", 0, policyFile},
	{"real-git", "the real git is a program that the image's user can run and can't change", needsPolicy | needsUser, realGit},
	{"policy-strictness", "the policy is no looser than the default", needsPolicy, policyStrictness},
	{"setuid", "no file is setuid or setgid", 0, setuidFiles},
	{"capabilities", "no file grants capabilities", 0, capabilityFiles},
	{"credentials", "no layer holds a known kind of credential file", 0, credentialFiles},
	{"secrets", "no secret was seen in the config's environment or history", 0, configSecrets},
}

// rulesFor returns the checks to run. With a required policy, policy-match replaces
// policy-strictness.
func rulesFor(policyRequired bool) []rule {
	chosen := slices.Clone(rules)
	if policyRequired {
		i := slices.IndexFunc(chosen, func(r rule) bool { return r.name == "policy-strictness" })
		chosen[i] = rule{"policy-match", "the policy is exactly the required one", needsPolicy, policyMatch}
	}
	return chosen
}

// Names returns the names of the checks that Run runs.
func Names(policyRequired bool) []string {
	var names []string
	for _, r := range rulesFor(policyRequired) {
		names = append(names, r.name)
	}
	return names
}

// maxFindings bounds the results of one check.
const maxFindings = 50

// Image is what the checks look at.
type Image struct {
	// Gate is the number of the gate layer, or 0 if there is none.
	Gate int
	// Policy is nil if the image has no valid one.
	Policy *policy.Policy

	ctx      context.Context //nolint:containedctx // an Image lasts for one verification
	config   *v1.ConfigFile
	tree     *tree.Tree
	required *policyfile.File
	// users are those that the command may run as: the config's, and the policy's if it is another.
	// Root is left out.
	users []tree.User
	// user is the config's user, unless userErr says why there is none.
	user    tree.User
	userErr error
	// policyText is the policy file's contents, and policyErr why they are no policy.
	policyText string
	policyErr  error
	// err is a failure to read the image's source. It makes every result invalid.
	err error
}

// Inspect gathers the facts that several checks share. The required policy may be nil.
func Inspect(ctx context.Context, config *v1.ConfigFile, files *tree.Tree, required *policyfile.File) *Image {
	img := &Image{ctx: ctx, config: config, tree: files, required: required}
	img.Gate = findGate(img)
	img.readPolicy()
	img.user, img.userErr = files.User(ctx, config.Config.User)
	img.recordSourceError(img.userErr)
	if img.userErr == nil && img.user.UID != 0 {
		img.users = append(img.users, img.user)
	}
	if img.Policy != nil {
		// A launch as root, to install firewall rules, becomes this user.
		uid, gid, _ := img.Policy.Launch.IDs()
		dropped := tree.User{UID: uint32(uid), GID: uint32(gid), Groups: []uint32{uint32(gid)}}
		if len(img.users) == 0 || img.user.String() != dropped.String() {
			img.users = append(img.users, dropped)
		}
	}
	return img
}

// Run runs every check. The error is a failure to read the image's source.
func (img *Image) Run() ([]check.Result, error) {
	var results []check.Result
	for _, c := range rulesFor(img.required != nil) {
		results = append(results, img.run(c)...)
	}
	return results, img.err
}

func (img *Image) run(c rule) []check.Result {
	if what := img.missing(c.needs); what != "" {
		return []check.Result{check.NotChecked(c.name, "the image has no "+what, "")}
	}
	var found []check.Result
	all := c.run(img)
	// Failures come first, so that the bound never hides one behind warnings.
	for _, status := range []check.Status{check.Fail, check.Warn} {
		for _, r := range all {
			if r.Name = c.name; r.Status == status && !slices.ContainsFunc(found, func(f check.Result) bool { return f.Reason == r.Reason }) {
				if len(found) == maxFindings {
					r.Reason, r.Path, r.Layer = fmt.Sprintf("there are %d findings, of which the first %d are shown", len(all), maxFindings), "", nil
					return append(found, r)
				}
				found = append(found, r)
			}
		}
	}
	if len(found) == 0 {
		return []check.Result{check.Passed(c.name, "%s", c.passReason)}
	}
	return found
}

func (img *Image) missing(needs prerequisite) string {
	switch {
	case needs&needsGate != 0 && img.Gate == 0:
		return "gate layer"
	case needs&needsPolicy != 0 && img.Policy == nil:
		return "valid policy"
	case needs&needsUser != 0 && (img.userErr != nil || img.user.UID == 0):
		return "user other than root"
	}
	return ""
}

// recordSourceError keeps the first error that comes from reading the image's source, and not from
// the image's contents.
func (img *Image) recordSourceError(err error) {
	if img.err == nil && !errors.Is(err, tree.ErrUnreadable) && !errors.Is(err, tree.ErrUnknownUser) {
		img.err = err
	}
}

const (
	hardenAgain    = "run imgtool harden on the image"
	fixLayerRemedy = "take that change out of the layer, or run imgtool harden on the image to put the gate back on top"
)

func fail(remedy, format string, args ...any) check.Result {
	return check.Failed("", fmt.Sprintf(format, args...), remedy)
}

func warn(remedy, format string, args ...any) check.Result {
	return check.Warned("", fmt.Sprintf(format, args...), remedy)
}

// at adds to a finding its path, and the layer that caused it.
func (img *Image) at(path string, layer int, r check.Result) check.Result {
	r.Path = path
	if layer > 0 {
		r.Layer = &check.Layer{Number: layer, Digest: img.tree.Layers[layer-1].Digest.String()}
	}
	return r
}

func (img *Image) disputed(name string, d *tree.Dispute) check.Result {
	return img.at(name, d.Layer, fail("rebuild that layer with an image builder, which writes each file under its true path",
		"runtimes disagree about %s, because they unpack %s in different ways", name, d.Path))
}

// env returns every value that the config gives a variable: programs differ on which one counts.
func (img *Image) env(name string) []string {
	var values []string
	for _, entry := range img.config.Config.Env {
		if key, value, _ := strings.Cut(entry, "="); key == name {
			values = append(values, value)
		}
	}
	return values
}

// Keep tells a tree.Reader which files the checks will read.
func Keep(name string) bool {
	return startup.IsScript(name) || name == preloadFile || credentialKindOf(name) != nil
}
