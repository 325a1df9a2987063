package proofs

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/ci/testenv"
	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/measure"
	"github.com/imgtool/imgtool/shim/policy"
	"github.com/imgtool/imgtool/shim/receipt"
)

// buildDir holds the test build of the shim, and beside it the two files that it reads.
var buildDir string

func TestMain(m *testing.M) {
	var err error
	if buildDir, err = os.MkdirTemp("", "proofs-shim-"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(buildDir)
	m.Run()
}

// buildShim compiles the shim once with two edits laid over its source: it reads its policy from
// buildDir, and skips the rule that buildDir/broken names. The shipped shim has no such switch.
var buildShim = sync.OnceValue(func() error {
	const loop = "for _, rule := range rules {"
	overlay := map[string]string{}
	for name, edit := range map[string][3]string{
		"decide.go": {loop, loop + " if string(rule.ID) == brokenRule() { continue }", ""},
		"policy.go": {"gate.PolicyFile", fmt.Sprintf("%q", filepath.Join(buildDir, "policy.json")), fmt.Sprintf(
			"var _ = gate.Dir\nfunc brokenRule() string { id, _ := os.ReadFile(%q); return string(id) }", filepath.Join(buildDir, "broken"))},
	} {
		source := filepath.Join(testenv.Checkout(), "shim", "policy", name)
		text, err := os.ReadFile(source)
		if err != nil || !strings.Contains(string(text), edit[0]) {
			return fmt.Errorf("%s no longer holds %q (%w)", source, edit[0], err)
		}
		overlay[source] = filepath.Join(buildDir, name)
		if err := os.WriteFile(overlay[source], []byte(strings.ReplaceAll(string(text), edit[0], edit[1])+edit[2]), 0o600); err != nil {
			return err
		}
	}
	listing, err := json.Marshal(map[string]any{"Replace": overlay})
	if err == nil {
		err = os.WriteFile(filepath.Join(buildDir, "overlay.json"), listing, 0o600)
	}
	if err != nil {
		return err
	}
	build := exec.Command("go", "build", "-overlay", filepath.Join(buildDir, "overlay.json"), "-o", filepath.Join(buildDir, "git"), "./cmd/deny-gate-git")
	build.Dir = testenv.Checkout()
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, out)
	}
	return nil
})

// fakeContainer stands in for a container: the test build is first on PATH, under a policy of the
// test's.
type fakeContainer struct {
	t         *testing.T
	policy    policy.Policy
	temp      string
	workspace string
}

func newFakeContainer(t *testing.T) *fakeContainer {
	t.Helper()
	testenv.Need(t, "git", "bash")
	require.NoError(t, buildShim())
	s := &fakeContainer{t: t, policy: policy.Default(), temp: t.TempDir(), workspace: t.TempDir()}
	s.policy.Git.Workspaces = []string{s.workspace}
	s.policy.Git.Real, _ = exec.LookPath("git")
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("TMPDIR", s.temp)
	t.Setenv(gate.EnvToolgap, filepath.Join(home, "toolgap.jsonl"))
	t.Setenv("PATH", buildDir+":"+os.Getenv("PATH"))
	s.profile("PATH=" + buildDir + ":$PATH")
	s.breakRule("")
	return s
}

func (s *fakeContainer) write(path, text string) {
	require.NoError(s.t, os.WriteFile(path, []byte(text), 0o700))
}

func (s *fakeContainer) profile(script string) {
	s.write(filepath.Join(os.Getenv("HOME"), ".bash_profile"), script+"\n")
}

func (s *fakeContainer) breakRule(id policy.RuleID) {
	s.write(filepath.Join(buildDir, "broken"), string(id))
}

// prove makes the git proofs whose IDs start with one of the prefixes, and returns their findings.
func (s *fakeContainer) prove(prefixes ...string) map[string]receipt.Finding {
	s.t.Helper()
	file := s.policy.Encode()
	s.write(filepath.Join(buildDir, "policy.json"), string(file))
	fx := newFixture(s.t.Context(), s.policy)
	chosen := map[string]receipt.Finding{}
	var required []receipt.Requirement
	for _, q := range receipt.Required(receipt.Version, receipt.ByOwner, s.policy) {
		for _, prefix := range prefixes {
			if strings.HasPrefix(q.ID, prefix) && fx.gitProvers()[q.Kind] != nil {
				required, chosen[q.ID] = append(required, q), receipt.Finding{}
			}
		}
	}
	r := receipt.Receipt{
		Version: receipt.Version, Launch: receipt.ByOwner, Policy: string(file), PolicyDigest: measure.Policy(file),
		GateDigest: "any", Engine: "any", Kernel: "any", Git: "any", Proofs: runProvers(s.t.Context(), required, fx.gitProvers()),
	}
	require.NoError(s.t, fx.close())
	findings, err := r.Judge()
	require.NoError(s.t, err)
	for _, f := range findings {
		if _, wanted := chosen[f.ID]; wanted {
			chosen[f.ID] = f
		}
	}
	require.NotEmpty(s.t, chosen)
	return chosen
}
