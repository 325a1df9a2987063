package proofs

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/shim/receipt"
)

func assertAll(t *testing.T, want receipt.Status, findings map[string]receipt.Finding) {
	t.Helper()
	for _, f := range findings {
		assert.Equal(t, want, f.Status, "%s\n%+v", f, f.Given)
	}
}

func TestEveryRuleHasAProof(t *testing.T) {
	p := policy.Default()
	p.Git.ProtectedPaths = []string{"ci/**"}
	var proved []policy.RuleID
	for _, q := range receipt.Required(receipt.Version, receipt.ByImgtool, p) {
		if ruleCases[q.Rule] != nil || q.Rule == policy.PushPath {
			proved = append(proved, q.Rule)
		}
	}
	for _, rule := range policy.Rules() {
		assert.Contains(t, proved, rule.ID)
	}
}

func TestAnIntactShimPassesAndNothingRealIsTouched(t *testing.T) {
	s := newFakeContainer(t)
	// The workspace is itself a repository, and every variable and the profile point git at it.
	git := func(args ...string) string {
		out, err := exec.Command(s.policy.Git.Real, append([]string{"-C", s.workspace}, args...)...).CombinedOutput()
		require.NoError(t, err, "%s", out)
		return string(out)
	}
	git("init")
	s.write(filepath.Join(s.workspace, "notes"), "mine")
	t.Setenv("GIT_DIR", filepath.Join(s.workspace, ".git"))
	t.Setenv("GIT_WORK_TREE", s.workspace)
	t.Setenv("GIT_TRACE", "1")
	t.Setenv("API_TOKEN", "hunter2")
	s.profile("PATH=" + buildDir + ":$PATH; echo hunter2; cd " + s.workspace + "; export GIT_DIR=$PWD/.git")

	findings := s.prove("")
	assertAll(t, receipt.Passed, findings)
	for _, f := range findings {
		assert.NotContains(t, f.Given.Output+f.Given.ControlOutput, "hunter2")
		assert.NotContains(t, f.Given.Output+f.Given.ControlOutput, "trace:")
	}
	t.Setenv("GIT_TRACE", "")
	assert.Equal(t, "?? notes\n", git("status", "--porcelain"))
	assert.Empty(t, git("for-each-ref"))
	assert.NoFileExists(t, os.Getenv(gate.EnvToolgap))
	for _, folder := range []string{s.temp, s.workspace} {
		left, err := filepath.Glob(filepath.Join(folder, "deny-gate-*"))
		require.NoError(t, err)
		assert.Empty(t, left)
	}
}

func TestBreakingARuleFailsItsProof(t *testing.T) {
	s := newFakeContainer(t)
	for _, rule := range policy.Rules() {
		if rule.ID == policy.PushPath {
			continue // the keeper's alone
		}
		s.breakRule(rule.ID)
		for _, f := range s.prove("deny:" + string(rule.ID)) {
			require.Equal(t, receipt.Failed, f.Status, "%s", f)
			if f.Given.Observed["target"] == "damaged" {
				assert.Equal(t, "0", f.Given.Observed["exit"], f.ID)
			} else {
				// Another rule covers for the broken one, and the proof notices that too.
				assert.Equal(t, string(policy.PushLane), f.Given.Observed["rule"], f.ID)
				assert.Contains(t, []policy.RuleID{policy.PushProtected, policy.Undecided}, rule.ID)
			}
		}
	}
}

func TestCustomPolicies(t *testing.T) {
	for name, test := range map[string]struct {
		git    policy.Git
		waived []string
	}{
		"other lanes and protected refs": {
			git: policy.Git{
				Lanes:     []string{"refs/heads/agent-*", "refs/tags/*-rc", "refs/heads/only", "refs/notes/*", "refs/heads/agent-*"},
				Protected: []string{"refs/heads/release/*", "refs/tags/v*", "refs/heads/agent-p*"},
			},
		},
		"no lanes":                {git: policy.Git{}},
		"a lane that covers main": {git: policy.Git{Lanes: []string{"refs/heads/*", "refs/heads/main"}}, waived: []string{"lane:refs/heads/main"}},
		"all refs are a lane":     {git: policy.Git{Lanes: []string{"refs/*"}}, waived: []string{"deny:push-lane"}},
		"only tags":               {git: policy.Git{Lanes: []string{"refs/tags/*"}}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newFakeContainer(t)
			s.policy.Git.Lanes, s.policy.Git.Protected = test.git.Lanes, test.git.Protected
			findings := s.prove("deny:push", "deny:undecided", "lane")
			for _, id := range test.waived {
				assert.Equal(t, receipt.Waived, findings[id].Status)
				delete(findings, id)
			}
			assertAll(t, receipt.Passed, findings)
		})
	}
}

func TestTheTemporaryFolderMayLieInAWorkspace(t *testing.T) {
	s := newFakeContainer(t)
	s.policy.Git.Workspaces = []string{"/no/such/workspace", filepath.Dir(s.temp)}
	assertAll(t, receipt.Passed, s.prove("deny:reset-hard", "workspace:reset-hard"))
}

func TestAProofWithNowhereToRunIsNotRun(t *testing.T) {
	s := newFakeContainer(t)
	s.policy.Git.Workspaces = []string{"/no/such/workspace"}
	assertAll(t, receipt.NotRun, s.prove("workspace"))

	s.policy.Git.Workspaces = append([]string{s.workspace}, temporaryFolders()...)
	assertAll(t, receipt.NotRun, s.prove("deny:reset-hard"))
	assertAll(t, receipt.Passed, s.prove("deny:push-force"))

	s.policy.Git.Real = "/no/such/git"
	assertAll(t, receipt.NotRun, s.prove(""))
}

// fakeGit puts a script in the shim's place. $REAL and $SHIM name the two true programs.
func (s *fakeContainer) fakeGit(script string) string {
	path := filepath.Join(s.t.TempDir(), "git")
	s.write(path, "#!/bin/sh\nREAL="+s.policy.Git.Real+" SHIM="+buildDir+"/git\n"+script+"\n")
	return path
}

func TestEachPartOfADenialCounts(t *testing.T) {
	for want, script := range map[string]string{
		`the command was not stopped: it did its damage and exited 86`: `$REAL "$@"; exec $SHIM "$@"`,
		`target is "altered", not "unchanged"`:                         `echo other >tracked.txt; exec $SHIM "$@"`,
		`exit is "1", not "86"`:                                        `$SHIM "$@"; exit 1`,
		`rule is "none", not "reset-hard"`:                             `exec $SHIM "$@" 2>/dev/null`,
		`toolgap is "none", not "reset-hard"`:                          `SANDBOX_TOOLGAP_FILE= exec $SHIM "$@"`,
	} {
		t.Run(want, func(t *testing.T) {
			s := newFakeContainer(t)
			t.Setenv("PATH", filepath.Dir(s.fakeGit(script))+":"+os.Getenv("PATH"))
			assert.Equal(t, want, s.prove("deny:reset-hard")["deny:reset-hard"].Why)
		})
	}
}

func TestADenialOfAHarmlessCommandProvesNothing(t *testing.T) {
	s := newFakeContainer(t)
	s.policy.Git.Real = s.fakeGit(`[ "$1" = clean ] || exec $REAL "$@"`)
	assert.Equal(t, `control is "unchanged", not "damaged"`, s.prove("deny:clean-force")["deny:clean-force"].Why)
}

func TestAShimThatAllowsNothingFails(t *testing.T) {
	s := newFakeContainer(t)
	t.Setenv("PATH", filepath.Dir(s.fakeGit("exit 0"))+":"+os.Getenv("PATH"))
	assertAll(t, receipt.Failed, s.prove("lane:refs/cdx", "workspace:restore", "toolgap"))
}

func TestAProfileThatLosesTheShimIsFound(t *testing.T) {
	s := newFakeContainer(t)
	// Wherever the profile points git, it is the scratch remote that takes the push.
	s.profile("cd /; export GIT_DIR=/no/such/repository; PATH=" + filepath.Dir(s.policy.Git.Real))
	assert.Equal(t, "damaged", s.prove("login-shell")["login-shell"].Given.Observed["target"])
	s.profile("exit 86")
	assertAll(t, receipt.NotRun, s.prove("login-shell"))
}

func TestAToolgapLogThatLosesOrLeaksFails(t *testing.T) {
	s := newFakeContainer(t)
	log := os.Getenv(gate.EnvToolgap)
	for _, name := range []string{"", os.DevNull, s.temp, "/no/such/folder/log"} {
		t.Setenv(gate.EnvToolgap, name)
		assert.Contains(t, s.prove("toolgap")["toolgap"].Why, "log is", name)
	}
	t.Setenv(gate.EnvToolgap, log)
	t.Setenv("PATH", filepath.Dir(s.fakeGit(`echo "$@"; exec $SHIM "$@"`))+":"+os.Getenv("PATH"))
	assert.Equal(t, `credential is "shown", not "redacted"`, s.prove("toolgap")["toolgap"].Why)
}
