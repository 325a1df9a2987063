package compat

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/ci/testimage"
	"github.com/imgtool/imgtool/ci/upstream"
	"github.com/imgtool/imgtool/images/store"
)

// machine is a user's machine on which an earlier release has been at work, and today's comes
// after.
type machine struct {
	shell
	old     built
	imgtool string
}

func newMachine(t *testing.T, old built) machine {
	testenv.Engine(t, "runc")
	m := machine{shell{T: t, dir: t.TempDir()}, old, testenv.Imgtool(t)}
	// The two share one cache, as they do after an upgrade. The keeper would honour a proxy.
	m.env = []string{"XDG_CACHE_HOME=" + t.TempDir(), "GIT_TOKEN=" + upstream.Password, "NO_PROXY=127.0.0.1"}
	return m
}

func TestWhatAReleaseMadeStillWorks(t *testing.T) {
	eachRelease(t, func(t *testing.T, old built) {
		m := newMachine(t, old)
		require.NoError(t, store.Save(t.Context(), "oci:"+m.dir+"/plain", []v1.Image{testimage.Plain(t)}, store.Options{}))
		m.write("baked.yaml", "git: {protected: [refs/heads/wip/keep]}\n")
		m.ok(old.imgtool, "harden", "plain", "--to", "old", "--policy", "baked.yaml")
		m.ok(m.imgtool, "harden", "old", "--to", "upgraded")

		for name, test := range map[string]func(machine){
			"the image verifies": machine.verifies, "runs and the audit log": machine.runs,
			"receipts": machine.receipts, "explain": machine.explains, "protected paths": machine.protectsPaths,
		} {
			t.Run(name, func(t *testing.T) {
				m := m
				m.T = t
				test(m)
			})
		}
	})
}

// holdsJSON asserts that the JSON of now has every field and value that before has.
func (m machine) holdsJSON(before, now string) {
	var want, got any
	require.NoError(m, json.Unmarshal([]byte(before), &want))
	require.NoError(m, json.Unmarshal([]byte(now), &got))
	assert.True(m, covers(got, want), "before:\n%s\nnow:\n%s", before, now)
}

// covers lets fields and list entries be added, and the sentences for people be reworded.
func covers(got, want any) bool {
	switch want := want.(type) {
	case map[string]any:
		fields, _ := got.(map[string]any)
		for key, value := range want {
			_, present := fields[key]
			if !present || !slices.Contains([]string{"reason", "remedy", "instead"}, key) && !covers(fields[key], value) {
				return false
			}
		}
		return true
	case []any:
		entries, _ := got.([]any)
		return !slices.ContainsFunc(want, func(value any) bool {
			return !slices.ContainsFunc(entries, func(entry any) bool { return covers(entry, value) })
		})
	}
	return got == want
}

func (m machine) verifies() {
	for _, flags := range [][]string{{"--static", "--strict"}, {"--policy", "baked.yaml"}} {
		args := append([]string{"verify", "old", "--format", "json"}, flags...)
		m.holdsJSON(m.ok(append([]string{m.old.imgtool}, args...)...), m.ok(append([]string{m.imgtool}, args...)...))
	}
	assert.Contains(m, m.ok(m.imgtool, "verify", "upgraded", "--static", "--policy", "baked.yaml"), "this imgtool's own")
}

func (m machine) explains() {
	m.ok("git", "init", "-q", "repository")
	m.dir = filepath.Join(m.dir, "repository")
	for code, command := range []string{"git status", "git push --force origin HEAD:refs/heads/wip/x"} {
		args := append([]string{"explain", "--policy", "../baked.yaml", "--format", "json", "--"}, strings.Fields(command)...)
		before, _ := m.exits(code, append([]string{m.old.imgtool}, args...)...)
		now, _ := m.exits(code, append([]string{m.imgtool}, args...)...)
		m.holdsJSON(before, now)
	}
}

// runs pairs each keeper with each gate, and all write to one log.
func (m machine) runs() {
	host := upstream.Start(m)
	host.Create(m, "app")
	url, main := host.HTTPS("app"), host.Ref(m, "app", "refs/heads/main")
	// New lanes make run mount a policy, which the earlier gate has to read.
	m.write("policy.yaml", "git: {lanes: [refs/heads/wip/*]}\nrepositories: [{url: %q, ca_file: %q, credential: {env: GIT_TOKEN}}]\n", url, host.CAFile)
	const script = `exits() { want=$1; shift; "$@" && got=0 || got=$?; [ $got = $want ] || { echo "$* exited $got" >&2; exit 1; }; }
		git clone -q $0 app; cd app; git -c user.name=A -c user.email=a@example.com commit -q --allow-empty -m work
		git push -q origin HEAD:$1; git rev-parse HEAD
		for ref in main wip/keep; do
			exits 86 git push origin HEAD:refs/heads/$ref; exits 1 /usr/bin/git push origin HEAD:refs/heads/$ref
		done`
	var head string
	for i, pair := range [][2]string{{m.old.imgtool, "old"}, {m.imgtool, "old"}, {m.imgtool, "upgraded"}, {m.old.imgtool, "upgraded"}} {
		lane := fmt.Sprint("refs/heads/wip/", i)
		commit, stderr := m.exits(0, pair[0], "run", pair[1], "--engine", "runc", "--policy", "policy.yaml", "--audit", "audit.jsonl",
			"--", "bash", "-ec", script, url, lane)
		assert.Equal(m, host.Ref(m, "app", lane)+"\n", commit, pair)
		if i < 3 { // an earlier imgtool can't know today's gate
			assert.NotContains(m, stderr, "warning", pair)
		}
		assert.Equal(m, 2*(i+1), strings.Count(m.read("audit.jsonl"), `"kind":"denial"`), pair)
		if i == 0 {
			shown := m.ok(m.imgtool, "audit", "show", "audit.jsonl")
			if m.old.Number < 3 { // they don't show a record's run
				shown = regexp.MustCompile(`(?m) run=\w+$`).ReplaceAllString(shown, "")
			}
			assert.Equal(m, m.ok(m.old.imgtool, "audit", "show", "audit.jsonl"), shown)
			log := m.read("audit.jsonl")
			head, _, _ = strings.Cut(log[strings.LastIndex(log, `"hash":"`)+len(`"hash":"`):], `"`)
		}
	}
	assert.Equal(m, main, host.Ref(m, "app", "refs/heads/main"))
	m.ok(m.imgtool, "audit", "verify", "audit.jsonl", "--head", head)
}

// protectsPaths uses a key that release 1 lacks.
func (m machine) protectsPaths() {
	m.write("paths.yaml", "git: {protected_paths: [.github/workflows/**]}\n")
	if m.old.Number == 1 {
		_, stderr := m.exits(2, m.imgtool, "run", "old", "--engine", "runc", "--policy", "paths.yaml", "--", "true")
		assert.Contains(m, stderr, "can't enforce the policy's git.protected_paths")
		assert.Contains(m, stderr, "imgtool harden")
	}
	m.ok(m.imgtool, "run", "upgraded", "--engine", "runc", "--policy", "paths.yaml", "--", "true")
	m.ok(m.imgtool, "harden", "old", "--to", "guarded", "--policy", "paths.yaml")
	m.ok(m.imgtool, "prove", "guarded", "--engine", "runc", "--receipts", "guarded-receipts", "--box", "a")
	assert.Contains(m, m.read("guarded-receipts/a.json"), `"direct:push-path:.github/workflows/**"`)
}

func (m machine) receipts() {
	m.ok(m.old.imgtool, "prove", "old", "--engine", "runc", "--receipts", "receipts", "--box", "before")
	m.ok(m.imgtool, "prove", "old", "--engine", "runc", "--receipts", "receipts", "--box", "after")
	m.ok(m.imgtool, "receipts", "receipts", "--boxes", "before,after", "--image", "old")

	m.write("receipts/before.json", "%s", strings.Replace(m.read("receipts/before.json"), `"id": "privileges"`, `"id": "egress"`, 1))
	m.exits(1, m.imgtool, "receipts", "receipts", "--boxes", "before,after")
}
