package verify_test

import (
	"fmt"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testimage"
	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/shim/policyfile"
	"github.com/imgtool/imgtool/verify"
)

func TestWarningsFailOnlyUnderStrict(t *testing.T) {
	const secret = "hunter2hunter2"
	history := func(step string) func(*v1.ConfigFile) {
		return func(c *v1.ConfigFile) { c.History[0].CreatedBy = step }
	}
	for _, c := range []struct {
		layers        string
		change        func(*v1.ConfigFile)
		check, reason string
	}{
		{"f usr/bin/su mode=04755 x", nil, "setuid", "/usr/bin/su is setuid"},
		{"f usr/bin/wall mode=02755 x", nil, "setuid", "is setgid"},
		{"f ping x:security.capability=x x", nil, "capabilities", "/ping"},
		{"f root/.git-credentials " + secret + " || f root/.wh..git-credentials", nil, "credentials", "only hides it"},
		{"f home/agent/.ssh/deploy BEGIN OPENSSH PRIVATE KEY", nil, "credentials", "/.ssh/deploy"},
		{"f root/.ssh/id_ed25519 x", nil, "credentials", "id_ed25519"},
		{"f root/.aws/credentials x", nil, "credentials", ".aws"},
		{"f root/.npmrc //example.com/:_authToken=" + secret, nil, "credentials", ".npmrc"},
		{"f root/.docker/config.json {\"auths\":{\"example.com\":{\"auth\":\"" + secret + "\"}}}", nil, "credentials", "config.json"},
		{"f app/.git/config url = https://x:" + secret + "@example.com/a", nil, "credentials", "/app/.git/config"},
		{"f app/team.key -----BEGIN ENCRYPTED SIGSTORE PRIVATE KEY-----", nil, "credentials", "/app/team.key"},
		{"f app/.env DB_PASSWORD=" + secret, nil, "credentials", "/app/.env"},
		{"", withEnv("GITHUB_TOKEN=" + secret), "secrets", "GITHUB_TOKEN"},
		{"", withEnv("AWS_SECRET_ACCESS_KEY=" + secret), "secrets", "AWS_SECRET_ACCESS_KEY"},
		{"", withEnv("DB=postgres://u:" + secret + "@example.com/db"), "secrets", "DB"},
		{"", withEnv("X=ghp_" + secret + secret), "secrets", "X"},
		{"", history("RUN |1 NPM_TOKEN=" + secret + " /bin/sh -c npm ci"), "secrets", "step 1"},
		{"", history("RUN curl -H 'Authorization: Bearer " + secret + "' example.com"), "secrets", "step 1"},
		{"", history("RUN PASSWORD=1.2" + secret + secret + " make"), "secrets", "step 1"},
		{"f etc/bash.bashrc . /opt/env | f opt/env :", nil, "login-shell", "/etc/bash.bashrc runs code"},
		{"f start . /opt/env; exec \"$@\" | f opt/env :", withEntrypoint("/start"), "entrypoint", "/start runs code"},
		{"f start git() { :; }; exec \"$@\"", withEntrypoint("/start"), "entrypoint", "defines a git"},
		{"f start x:trusted.overlay.redirect=/other exec \"$@\"", withEntrypoint("/start"), "entrypoint", "end in /start"},
		{"", withEntrypoint("/usr/bin/wrapper"), "entrypoint", "end in /usr/bin/wrapper"},
		{"", withEnv("LD_PRELOAD=/x.so"), "environment", "LD_PRELOAD"},
		{"f etc/ld.so.preload /x.so", nil, "environment", "ld.so.preload"},
		{"", withEnv("SANDBOX_TOOLGAP_FILE="), "environment", "not recorded"},
		{"f etc/profile.d/hub.sh alias git=hub", nil, "login-shell", "defines a git"},
		{"f etc/profile.d/a.sh fi " + secret, nil, "login-shell", "a.sh was not read"},
	} {
		t.Run(c.check+" "+c.reason, func(t *testing.T) {
			image, options := changed(t, c.layers, c.change), pinned(t)
			report := verified(t, options, image)
			require.Equal(t, verify.Warn, report.Status)
			require.NotEmpty(t, finding(t, report, verify.Warn, c.check, c.reason).Remedy)
			require.NotContains(t, printed(t, report, "json"), secret)
			options.Strict = true
			require.Equal(t, verify.Fail, verified(t, options, image).Status)
		})
	}
}

func TestManyFindingsAreCounted(t *testing.T) {
	var files []string
	for i := range 80 {
		files = append(files, fmt.Sprintf("f %d mode=04755 x", i))
	}
	report := verified(t, pinned(t), changed(t, strings.Join(files, " | "), nil))
	finding(t, report, verify.Warn, "setuid", "80 findings, of which the first 50")
}

func loose() policy.Policy {
	p := policy.Default()
	p.Git.Lanes = []string{"refs/heads/wip/bot/*", "refs/heads/*"}
	p.Git.Workspaces = []string{"/sandbox/workspaces/a", "/sandbox/workspaces/.."}
	p.Git.Protected, p.Git.Project = []string{"refs/heads/release"}, "/app"
	p.Launch.AllowSockets = []string{"/run/x.sock"}
	p.Egress.Allow = []string{"example.com:443"}
	return p
}

func TestEachWayInWhichThePolicyIsLooserIsAWarning(t *testing.T) {
	var reasons []string
	for _, result := range verified(t, pinned(t), gatedWith(t, smallGate(t, "amd64", "1"), loose())).Images[0].Checks {
		if result.Status != verify.Pass {
			reasons = append(reasons, string(result.Status)+" "+result.Reason)
		}
	}
	require.Equal(t, []string{
		"warn git.lanes allows pushes to refs/heads/*",
		"warn git.workspaces allows destructive verbs below /sandbox/workspaces/..",
		"warn git.project allows destructive verbs in /app",
		"warn launch.allow_sockets allows the socket /run/x.sock",
		"warn egress.allow opens example.com:443",
	}, reasons)
}

func TestARequiredPolicy(t *testing.T) {
	baked := loose()
	baked.Git.Real, baked.Launch.User = "/bin/git", "1000"
	image := gatedWith(t, smallGate(t, "amd64", "1"), baked)
	for reason, change := range map[string]func(*policyfile.File){
		"":                              func(f *policyfile.File) { f.NamesUser, f.Git.Lanes = true, []string{f.Git.Lanes[1], f.Git.Lanes[0]} },
		"git.lanes has refs/heads/*":    func(f *policyfile.File) { f.Git.Lanes = f.Git.Lanes[:1] },
		"git.protected lacks refs/tags": func(f *policyfile.File) { f.Git.Protected = append(f.Git.Protected, "refs/tags/*") },
		"git.workspaces has":            func(f *policyfile.File) { f.Git.Workspaces = nil },
		"git.project has /app":          func(f *policyfile.File) { f.Git.Project = "" },
		"launch.allow_sockets has":      func(f *policyfile.File) { f.Launch.AllowSockets = nil },
		"egress.allow has":              func(f *policyfile.File) { f.Egress.Allow = nil },
		"git.real has /bin/git":         func(f *policyfile.File) { f.NamesRealGit = true },
		"launch.user has 1000:1000":     func(f *policyfile.File) { f.NamesUser, f.Launch.User = true, "7:7" },
	} {
		options := pinned(t)
		options.Policy = &policyfile.File{Policy: loose()}
		change(options.Policy)
		if report := verified(t, options, image); reason == "" {
			require.Equal(t, verify.Pass, report.Status, printed(t, report, "text"))
		} else {
			finding(t, report, verify.Fail, "policy-match", reason)
		}
	}
}

func TestAnUnknownGateCantBeCheckedStatically(t *testing.T) {
	layer := smallGate(t, "amd64", "1")
	report := verified(t, verify.Options{Static: true}, gated(t))
	require.Equal(t, verify.Unchecked, report.Status)
	require.Contains(t, finding(t, report, verify.Unchecked, "gate-origin", "neither").Remedy, "--gate "+diffID(t, layer).String())

	digest, err := layer.Digest()
	require.NoError(t, err)
	require.Equal(t, verify.Pass, verified(t, verify.Options{Static: true, Gates: []v1.Hash{digest}}, gated(t)).Status)
}

func TestAPinnedGateBelowAnotherDoesNotCount(t *testing.T) {
	image := changed(t, "f "+bin+"/git evil | f "+bin+"/sandbox-egress-init evil", func(c *v1.ConfigFile) {
		c.Config.Labels["dev.deny-gate.layer"] = c.RootFS.DiffIDs[3].String()
	})
	finding(t, verified(t, pinned(t), image), verify.Unchecked, "gate-origin", "neither")
}

func TestImagesOfOneArchitectureShareOneGate(t *testing.T) {
	options, other := pinned(t), smallGate(t, "amd64", "2")
	options.Gates = append(options.Gates, diffID(t, other))
	finding(t, verified(t, options, gated(t), gatedWith(t, other, policy.Default())), verify.Fail, "gate-same", "image-b has")

	arm := testimage.WithLayer(t, gatedWith(t, smallGate(t, "arm64", "1"), policy.Default()), "f usr/bin/git script")
	arm = testimage.WithConfig(t, arm, func(c *v1.ConfigFile) { c.Architecture = "arm64" })
	report := verified(t, options, gated(t), gated(t), arm)
	require.Equal(t, verify.Pass, report.Status)
	finding(t, report, verify.Pass, "gate-same", "all 2")
}

func TestWhatDidNotRunIsNotPassed(t *testing.T) {
	report := verified(t, verify.Options{}, testimage.FromEntries(t, testimage.Spelled(body)))
	require.Equal(t, verify.Fail, report.Status)
	finding(t, report, verify.Fail, "gate-layer", "no layer holds")
	for _, name := range []string{"gate-files", "gate-writable", "gate-origin", "real-git", "launches"} {
		finding(t, report, verify.Unchecked, name, "the image has no")
	}
}

type wrongBytes struct {
	v1.Image
	manifest, config string
}

func (w wrongBytes) RawManifest() ([]byte, error) {
	raw, err := w.Image.RawManifest()
	return append(raw[:len(raw):len(raw)], w.manifest...), err
}

func (w wrongBytes) RawConfigFile() ([]byte, error) {
	raw, err := w.Image.RawConfigFile()
	return append(raw[:len(raw):len(raw)], w.config...), err
}

func TestACorruptImagePassesNoCheck(t *testing.T) {
	for reason, image := range map[string]v1.Image{
		"the manifest is":   wrongBytes{gated(t), " ", ""},
		"the config is":     wrongBytes{gated(t), "", " "},
		"is a hard link to": changed(t, "h a nowhere", nil),
	} {
		report := verified(t, pinned(t), image)
		finding(t, report, verify.Fail, "digests", reason)
		for _, result := range report.Images[0].Checks[1:] {
			require.Equal(t, verify.Unchecked, result.Status)
		}
	}
}
