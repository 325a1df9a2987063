package policy_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/shim/policy"
)

func pushOf(refs ...string) (action policy.Action) {
	for _, ref := range refs {
		action.Updates = append(action.Updates, policy.Update{Ref: ref})
	}
	return action
}

func decided(p policy.Policy, action policy.Action) string {
	if denial := p.Decide(action); denial != nil {
		return string(denial.Rule.ID) + " " + denial.Target
	}
	return "allow"
}

func TestDecideByDefault(t *testing.T) {
	const lane = "refs/heads/wip/a"
	for _, test := range []struct {
		action policy.Action
		want   string
	}{
		{policy.Action{}, "allow"},
		{pushOf("refs/cdx/a/b/c", "refs/harness-seat/1", "refs/heads/factory-result/x", lane, "refs/heads/wip/main"), "allow"},
		{pushOf("refs/heads/main"), "push-protected refs/heads/main"},
		{pushOf(lane, "refs/heads/topic", "refs/heads/master"), "push-protected refs/heads/master"},
		{pushOf(lane, "refs/tags/wip/a"), "push-lane refs/tags/wip/a"},
		{pushOf("refs/heads/wipe"), "push-lane refs/heads/wipe"},
		{pushOf("refs/heads/wip"), "push-lane refs/heads/wip"},
		{pushOf("refs/heads/mainline"), "push-lane refs/heads/mainline"},
		{pushOf("wip/a"), "push-lane wip/a"},
		{pushOf(""), "push-lane "},
		{policy.Action{Updates: []policy.Update{{Ref: lane, Forced: true}}}, "push-force " + lane},
		{policy.Action{Updates: []policy.Update{{Ref: lane, Delete: true}}}, "push-delete " + lane},
		{policy.Action{SkipsHooks: "--no-verify", Places: []string{"/sandbox/workspaces/a"}}, "no-verify --no-verify"},
		{policy.Action{Doubt: "no answer", Updates: pushOf(lane).Updates}, "undecided no answer"},
		{policy.Action{Places: []string{"/srv/app"}}, "allow"},
	} {
		assert.Equal(t, test.want, decided(policy.Default(), test.action), "%+v", test.action)
	}
}

func TestDestructiveRulesDenyOnlyOutsideTheWorkspaces(t *testing.T) {
	for _, rule := range policy.Rules() {
		if !rule.Destructive {
			continue
		}
		for place, denied := range map[string]bool{
			"/sandbox/workspaces/b/c": false, "/sandbox/workspaces": true, "/sandbox/workspaces/": true,
			"/sandbox/workspaces2/a": true, "/sandbox/workspaces/../a": true, "sandbox/workspaces/a": true, "/": true,
		} {
			want := "allow"
			if denied {
				want = string(rule.ID) + " " + place
			}
			assert.Equal(t, want, decided(policy.Default(), policy.Action{Damage: rule.ID, Places: []string{"/sandbox/workspaces/a", place}}))
		}
	}
}

func TestDecideByAnotherPolicy(t *testing.T) {
	p := policy.Default()
	p.Git.Lanes, p.Git.Protected = []string{"refs/heads/*", "refs/x/*/x"}, []string{"refs/heads/release/*"}
	for ref, want := range map[string]string{
		"refs/heads/topic": "allow", "refs/x/a/b/x": "allow", "refs/x/x": "push-lane refs/x/x", "refs/cdx/1": "push-lane refs/cdx/1",
		"refs/heads/main": "push-protected refs/heads/main", "refs/heads/release/1": "push-protected refs/heads/release/1",
	} {
		assert.Equal(t, want, decided(p, pushOf(ref)))
	}
	assert.Equal(t, "push to refs/heads/*, refs/x/*/x", p.Decide(pushOf("refs/cdx/1")).Instead)
	assert.Equal(t, "try later", p.Decide(policy.Action{Doubt: "no answer", Instead: "try later"}).Instead)
}

func TestEveryRuleIsInTheManual(t *testing.T) {
	page, err := os.ReadFile("../../docs/deny-gate.md")
	require.NoError(t, err)
	for _, rule := range policy.Rules() {
		assert.Contains(t, string(page), "\n| `"+string(rule.ID)+"` |")
	}
}
