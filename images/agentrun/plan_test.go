package agentrun

import (
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/images/engine"
	"github.com/imgtool/imgtool/shim/policy"
)

const secret = "a-long-secret"

// enter makes a host's folders, and goes there.
func enter(t *testing.T) string {
	here, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	t.Chdir(here)
	for _, folder := range []string{"app/.git/hooks", "app/sub", "app-conf", "data", "tmp", "home/.ssh", "cache/imgtool/verified"} {
		require.NoError(t, os.MkdirAll(folder, 0o755))
	}
	for name, value := range map[string]string{"TMPDIR": here + "/tmp", "HOME": here + "/home", "XDG_CACHE_HOME": here + "/cache", "TOKEN": secret} {
		t.Setenv(name, value)
	}
	write(t, "app-conf/token.txt", secret+"\r\n")
	write(t, "app-conf/policy.yaml", repository("credential: {file: token.txt}"))
	return here
}

func write(t *testing.T, name, text string) string {
	require.NoError(t, os.WriteFile(name, []byte(text), 0o600))
	return name
}

func repository(keys string) string {
	return "repositories: [{url: 'https://git.example.com/a.git', " + keys + "}]\n"
}

func TestRefusals(t *testing.T) {
	link := func(t *testing.T, target, name string) string {
		require.NoError(t, os.Symlink(target, name))
		return name
	}
	for name, c := range map[string]struct {
		says   string
		change func(*testing.T, *Options)
	}{
		"policy in the workspace":     {"the policy", func(t *testing.T, o *Options) { o.Policy = write(t, "app/sub/p.yaml", "version: 1") }},
		"policy in a read-only mount": {"the policy", func(_ *testing.T, o *Options) { o.Mounts = []string{"app-conf:/c:ro"} }},
		"policy behind a link in the workspace": {"the policy", func(t *testing.T, o *Options) {
			o.Policy = link(t, "../app-conf/policy.yaml", "app/p.yaml")
		}},
		"policy by way of the workspace": {"the policy", func(_ *testing.T, o *Options) { o.Policy = "app/sub/../../app-conf/policy.yaml" }},
		"workspace by a link":            {"the policy", func(t *testing.T, o *Options) { o.Workspace = link(t, "app-conf", "alias") }},
		"the whole machine":              {"the policy", func(_ *testing.T, o *Options) { o.Mounts = []string{"/:/host:ro"} }},
		"new audit log":                  {"the audit log", func(_ *testing.T, o *Options) { o.Audit = "app/logs/audit.jsonl" }},
		"audit log by a dead link":       {"the audit log", func(t *testing.T, o *Options) { o.Audit = link(t, "app/new.jsonl", "audit.jsonl") }},
		"credential mounted":             {"the credential", func(_ *testing.T, o *Options) { o.Mounts = []string{"app-conf/token.txt:/t:ro"} }},
		"credential by a link": {"the credential", func(t *testing.T, o *Options) {
			link(t, write(t, "app/token", secret), "token")
			o.Policy = write(t, "p.yaml", repository("credential: {file: token}"))
		}},
		"credential's hard link": {"hard link", func(t *testing.T, _ *Options) { require.NoError(t, os.Link("app-conf/token.txt", "app/sub/x")) }},
		"ssh's own keys": {"ssh's folder", func(t *testing.T, o *Options) {
			o.Policy, o.Mounts = write(t, "p.yaml", "repositories: [{url: 'git@example.com:a.git'}]"), []string{"home:/h:ro"}
		}},
		"one of ssh's own keys": {"ssh's folder", func(t *testing.T, o *Options) {
			o.Policy, o.Mounts = write(t, "p.yaml", "repositories: [{url: 'git@example.com:a.git'}]"), []string{write(t, "home/.ssh/id_rsa", "") + ":/k:ro"}
		}},
		"a service's key in a variable": {`--env "KEY" holds the credential of https://api.example.com`, func(t *testing.T, o *Options) {
			o.Env = []string{"KEY=" + secret}
			o.Policy = write(t, "p.yaml", "services: [{url: 'https://api.example.com', credential: {env: TOKEN}}]")
		}},
		"a service's key in the workspace": {"the credential", func(t *testing.T, o *Options) {
			o.Policy = write(t, "p.yaml", "services: [{url: 'https://api.example.com', credential: {file: app/key}}]")
		}},
		"an App's key": {"the credential", func(t *testing.T, o *Options) {
			o.Policy = write(t, "p.yaml", repository("credential: {github_app: {id: 1, key: app/key.pem}}"))
		}},
		"a credential's command": {"the credential's command", func(t *testing.T, o *Options) {
			require.NoError(t, os.WriteFile("app/token.sh", nil, 0o755))
			o.Policy = write(t, "p.yaml", repository("credential: {command: [app/token.sh]}"))
		}},
		"a credential's script": {"the credential command's file", func(t *testing.T, o *Options) {
			o.Policy = write(t, "p.yaml", repository("credential: {command: [sh, ./app/token.sh]}"))
		}},
		"CA file":           {"the CA file", func(t *testing.T, o *Options) { o.Policy = write(t, "p.yaml", repository("ca_file: app/ca.pem")) }},
		"keeper's folder":   {"TMPDIR", func(_ *testing.T, o *Options) { o.Mounts = []string{"tmp:/t:ro"} }},
		"cache":             {"cache", func(_ *testing.T, o *Options) { o.Mounts = []string{"cache:/c"} }},
		"part of the cache": {"cache", func(_ *testing.T, o *Options) { o.Mounts = []string{"cache/imgtool/verified:/c"} }},
		"planted link":      {"leads to", func(t *testing.T, o *Options) { o.Mounts = []string{link(t, "../home", "app/docs") + ":ro"} }},
		"planted link as the workspace": {`--workspace "data/sub": a link in`, func(t *testing.T, o *Options) {
			o.Workspace, o.Mounts = link(t, "../home", "data/sub"), []string{"data"}
		}},
		"planted link that widens the workspace": {`--workspace "app/sub/up": a link in`, func(t *testing.T, o *Options) {
			o.Workspace = link(t, "..", "app/sub/up")
		}},
		"planted link as the current folder": {`--workspace ".": a link in`, func(t *testing.T, o *Options) {
			here := absolute(".")
			t.Chdir(absolute(link(t, "../home", "data/sub")))
			*o = Options{Workspace: ".", Mounts: []string{here + "/data"}}
		}},
		"planted link to a read-only path": {`--mount "app/cache": a link in`, func(t *testing.T, o *Options) {
			o.Mounts = []string{"app/.git/hooks:ro", link(t, ".git/hooks", "app/cache") + ":/cache"}
		}},
		"credential variable": {`--env "TOKEN" holds`, func(_ *testing.T, o *Options) { o.Env = []string{"TOKEN"} }},
		"credential in a value": {`--env "H" holds`, func(t *testing.T, o *Options) {
			o.Policy, o.Env = write(t, "p.yaml", repository("credential: {env: TOKEN}")), []string{"H=Bearer " + secret}
		}},
		"credential in a remote's URL": {"config\" holds", func(t *testing.T, _ *Options) {
			write(t, "app/.git/config", "url = https://x:"+secret+"@example.com/a")
		}},
		"credential in a stored header": {"config\" holds", func(t *testing.T, _ *Options) {
			write(t, "app/.git/config", "extraheader = AUTHORIZATION: basic "+base64.StdEncoding.EncodeToString([]byte("x:"+secret)))
		}},
		"copy of the credential":    {"copy\" holds", func(t *testing.T, o *Options) { o.Mounts = []string{write(t, "copy", secret) + ":ro"} }},
		"credential in the command": {"the command holds", func(_ *testing.T, o *Options) { o.Command = []string{"echo", "x" + secret} }},
		"egress variable":           {"egress.allow", func(_ *testing.T, o *Options) { o.Env = []string{"SANDBOX_EGRESS=external"} }},
		"unset variable":            {"not set", func(_ *testing.T, o *Options) { o.Env = []string{"NO_SUCH_VARIABLE"} }},
		"nameless variable":         {"NAME=VALUE", func(_ *testing.T, o *Options) { o.Env = []string{"=" + secret} }},
		"missing workspace":         {"no such file", func(_ *testing.T, o *Options) { o.Workspace = "gone" }},
		"file as workspace":         {"not a folder", func(t *testing.T, o *Options) { o.Workspace = write(t, "file", "") }},
		"missing source":            {"no such file", func(_ *testing.T, o *Options) { o.Mounts = []string{"gone:/x"} }},
	} {
		t.Run(name, func(t *testing.T) {
			enter(t)
			options := Options{Policy: "app-conf/policy.yaml", Workspace: "app", Audit: "app.jsonl", Mounts: []string{"cache:/c:ro"}}
			_, err := NewPlan(options)
			require.NoError(t, err)
			c.change(t, &options)
			_, err = NewPlan(options)
			require.ErrorContains(t, err, c.says)
			require.NotContains(t, err.Error(), secret)
		})
	}
}

func TestPolicyBesideTheCurrentFolder(t *testing.T) {
	t.Chdir(enter(t) + "/app")
	_, err := NewPlan(Options{Policy: "../app-conf/policy.yaml", Workspace: ".", Audit: "./../audit.jsonl"})
	require.NoError(t, err)
}

func TestALinkThatNoAgentCouldHavePlantedIsFollowed(t *testing.T) {
	enter(t)
	for name, target := range map[string]string{"alias": "app", "data/app": "../app", "app/inner": "sub"} {
		require.NoError(t, os.Symlink(target, name))
	}
	for workspace, mount := range map[string]string{"alias": "data", "data/app": "data:ro", "app": "app/inner:/inner"} {
		_, err := NewPlan(Options{Workspace: workspace, Mounts: []string{mount}})
		require.NoError(t, err, workspace)
	}
}

func TestParseMount(t *testing.T) {
	for spec, want := range map[string]engine.Mount{
		"a":                                 {Source: "a"},
		"a:ro":                              {Source: "a", ReadOnly: true},
		"a b=c:/d:rw":                       {Source: "a b=c", Target: "/d"},
		"ro:./b:ro":                         {Source: "ro", Target: "./b", ReadOnly: true},
		"type=bind,src=a:b,dst=/c,readonly": {Source: "a:b", Target: "/c", ReadOnly: true},
		"source=a,target=/b,ro=false":       {Source: "a", Target: "/b"},
	} {
		got, err := parseMount(spec)
		require.NoError(t, err, spec)
		require.Equal(t, want, got, spec)
	}
	for _, spec := range []string{"", ":/b", "a:", "a:RO", "a:readonly", "a:/b:r", "a:/b,ro", "a:/b:ro,z", "type=volume,src=a", "dst=/b", "src=a,ro=maybe"} {
		_, err := parseMount(spec)
		require.Error(t, err, spec)
	}
}

func TestLayOut(t *testing.T) {
	here := enter(t)
	s, err := parseShares("app/", []string{"app/.git/hooks:/hooks:ro", "app/sub:ro", "data", "home:./in/home"})
	require.NoError(t, err)
	mounts, err := s.layOut("/w/app")
	require.NoError(t, err)
	require.ElementsMatch(t, []engine.Mount{
		{Source: here + "/app", Target: "/w/app", Own: true},
		{Source: here + "/app/.git/hooks", Target: "/hooks", ReadOnly: true},
		{Source: here + "/app/.git/hooks", Target: "/w/app/.git/hooks", ReadOnly: true},
		{Source: here + "/app/.git", Target: "/w/app/.git"},
		{Source: here + "/app/sub", Target: "/w/app/sub", ReadOnly: true},
		{Source: here + "/data", Target: here + "/data"},
		{Source: here + "/home", Target: "/w/app/in/home"},
	}, mounts)

	for _, target := range []string{"/", "/opt", "/opt/deny-gate/bin/sandbox-egress-init", "/etc/deny-gate/", "../../etc", "/run", "/proc/1"} {
		s, err := parseShares("", []string{"data:" + target})
		require.NoError(t, err)
		_, err = s.layOut("/w/app")
		require.ErrorContains(t, err, "the gate relies on", target)
	}
}

func TestOnlyAPassIsRemembered(t *testing.T) {
	enter(t)
	img, err := random.Image(1, 1)
	require.NoError(t, err)
	other, err := random.Image(1, 1)
	require.NoError(t, err)
	want, failure := policy.Default(), errors.New("failed")
	want.Git.Real = "/nix/git"
	fail := func() (policy.Policy, error) { return want, failure }

	for range 2 {
		_, err = Verified(img, fail)
		require.ErrorIs(t, err, failure)
	}
	_, err = Verified(img, func() (policy.Policy, error) { return want, nil })
	require.NoError(t, err)
	got, err := Verified(img, fail)
	require.NoError(t, err)
	require.Equal(t, want, got)
	_, err = Verified(other, fail)
	require.ErrorIs(t, err, failure)
}

func TestHeldNoticesAreShownOnceAtTheEnd(t *testing.T) {
	var screen strings.Builder
	out := &heldNotices{screen: &screen}
	fmt.Fprintln(out, "before")
	out.hold(true)
	for i := range 100 {
		fmt.Fprintln(out, i/2)
	}
	require.Equal(t, "before\n", screen.String())
	out.show()
	require.Regexp(t, `^before\n0\n1\n2\n(\d+\n){26}29\nimgtool: 40 more notices`, screen.String())
}
