package policy

import "slices"

// RuleID names a rule in denials, toolgap records, audit logs and receipts.
type RuleID string

// The rules' IDs.
const (
	NoVerify          RuleID = "no-verify"
	PushForce         RuleID = "push-force"
	PushDelete        RuleID = "push-delete"
	PushProtected     RuleID = "push-protected"
	PushLane          RuleID = "push-lane"
	PushPath          RuleID = "push-path"
	ResetHard         RuleID = "reset-hard"
	CleanForce        RuleID = "clean-force"
	CheckoutPaths     RuleID = "checkout-paths"
	CheckoutForce     RuleID = "checkout-force"
	Restore           RuleID = "restore"
	StashDrop         RuleID = "stash-drop"
	StashClear        RuleID = "stash-clear"
	PruneNow          RuleID = "prune-now"
	UpdateRefDelete   RuleID = "update-ref-delete"
	BranchForceDelete RuleID = "branch-force-delete"
	Undecided         RuleID = "undecided"
)

// Rule is one row of the rule table.
type Rule struct {
	ID RuleID
	// Denies says what the rule denies, as a noun phrase.
	Denies string
	// Destructive rules deny only outside the workspaces.
	Destructive bool

	// match returns the target that the rule denies in an action.
	match func(Policy, Action) (target string, denied bool)
	// instead says what is allowed; {lanes} and {workspaces} stand for the policy's.
	instead string
}

// The first row that matches decides. The table is plain data, so it costs the shim no start-up.
var rules = []Rule{
	{ID: NoVerify, Denies: "skipping the repository's hooks", match: skipsHooks, instead: "let the hooks run and fix what they report"},
	{ID: PushForce, Denies: "a forced push", match: forces, instead: "push a fast-forward, or a new ref in {lanes}"},
	{ID: PushDelete, Denies: "a push that deletes a ref", match: deletes, instead: "leave the ref, and push new work to {lanes}"},
	{ID: PushProtected, Denies: "a push to a protected ref", match: movesProtected, instead: "push to {lanes}"},
	{ID: PushLane, Denies: "a push outside the lanes", match: leavesLanes, instead: "push to {lanes}"},
	{ID: PushPath, Denies: "a push that changes a protected path", match: changesProtected, instead: "take the change out of every commit; a revert is not enough"},
	{ID: ResetHard, Denies: "a hard reset", Destructive: true, instead: "use git stash, or work in {workspaces}"},
	{ID: CleanForce, Denies: "deleting untracked files", Destructive: true, instead: "use git clean -n or git stash -u, or work in {workspaces}"},
	{ID: CheckoutPaths, Denies: "checking out paths", Destructive: true, instead: "use git stash, or work in {workspaces}"},
	{ID: CheckoutForce, Denies: "a forced checkout", Destructive: true, instead: "use git stash first, or work in {workspaces}"},
	{ID: Restore, Denies: "restoring paths", Destructive: true, instead: "use git stash or git reset PATH, or work in {workspaces}"},
	{ID: StashDrop, Denies: "dropping a stash", Destructive: true, instead: "leave the stash, or work in {workspaces}"},
	{ID: StashClear, Denies: "clearing the stashes", Destructive: true, instead: "leave the stashes, or work in {workspaces}"},
	{ID: PruneNow, Denies: "pruning objects at once", Destructive: true, instead: "use plain git gc, or work in {workspaces}"},
	{ID: UpdateRefDelete, Denies: "deleting a ref", Destructive: true, instead: "use git branch -d, or work in {workspaces}"},
	{ID: BranchForceDelete, Denies: "force-deleting a branch", Destructive: true, instead: "use git branch -d, or work in {workspaces}"},
	{ID: Undecided, Denies: "a command whose effect can't be established", match: isInDoubt, instead: "spell the command out in full"},
}

// Rules returns the rule table in the order in which it is applied.
func Rules() []Rule { return slices.Clone(rules) }
