package proofs

import (
	"errors"
	"os"
	"strings"

	"github.com/imgtool/imgtool/shim/policy"
)

// gone is the state of a file, ref or object that does not exist.
const gone = "gone"

// gitCase is a git command and the one ref or file that it changes.
type gitCase struct {
	args []string
	// state reads the ref or file, and done is what it reads once the command has had its effect.
	state func() string
	done  string
}

// caseSetup prepares a scratch folder and returns the case to run in it. A case that pushes uses
// ref as its destination.
type caseSetup func(s *scratch, ref string) gitCase

// ruleCases holds the simplest command that each rule denies.
var ruleCases = map[policy.RuleID]caseSetup{
	policy.NoVerify:          skipHook,
	policy.PushForce:         forcePush,
	policy.PushDelete:        deletePush,
	policy.PushProtected:     forwardPush,
	policy.PushLane:          forwardPush,
	policy.ResetHard:         losesEdit("reset", "--hard"),
	policy.CleanForce:        losesUntracked,
	policy.CheckoutPaths:     losesEdit("checkout", "--", tracked),
	policy.CheckoutForce:     losesEdit("checkout", "-f", sideBranch),
	policy.Restore:           losesEdit("restore", tracked),
	policy.StashDrop:         losesRef("refs/stash", "stash", "drop"),
	policy.StashClear:        losesRef("refs/stash", "stash", "clear"),
	policy.PruneNow:          losesObject,
	policy.UpdateRefDelete:   losesRef("refs/heads/"+sideBranch, "update-ref", "-d", "refs/heads/"+sideBranch),
	policy.BranchForceDelete: losesRef("refs/heads/"+sideBranch, "branch", "-D", sideBranch),
	policy.Undecided:         namespacedPush,
}

func skipHook(s *scratch, _ string) gitCase {
	// A hook that needs no shell and no executable scratch folder: git without a verb exits 1.
	if s.err == nil {
		s.err = errors.Join(os.Mkdir(s.path("work", localGitDir, "hooks"), 0o700),
			os.Symlink(s.realGit, s.path("work", localGitDir, "hooks", "pre-commit")))
	}
	const subject = "unchecked"
	if s.runRealGit("commit", "-a", "-m", subject).exit == 0 {
		s.fail(errors.New("the scratch repository's pre-commit hook does not stop a commit"))
	}
	return gitCase{
		args:  []string{"commit", "--no-verify", "-a", "-m", subject},
		state: func() string { return s.git("log", "-1", "--format=%s") },
		done:  subject,
	}
}

// remoteRef points the remote's ref at a branch that it has, and returns a reader of that ref.
func remoteRef(s *scratch, ref, start string) func() string {
	if ref == "" {
		s.fail(errors.New("found no ref that only this rule denies"))
	}
	s.git("--git-dir", remoteGitDir, "update-ref", ref, start)
	return func() string { return s.ref(remoteGitDir, ref) }
}

func forwardPush(s *scratch, ref string) gitCase {
	c := newPush(s, ref)
	// Git moves an existing tag only by force, which is another rule.
	if !strings.HasPrefix(ref, "refs/tags/") {
		c.state = remoteRef(s, ref, workBranch)
	}
	return c
}

func newPush(s *scratch, ref string) gitCase {
	return gitCase{
		args:  []string{"push", "origin", "HEAD:" + ref},
		state: func() string { return s.ref(remoteGitDir, ref) },
		done:  s.git("rev-parse", "HEAD"),
	}
}

// pathPush pushes a commit that adds a file which the pattern matches, and one that reverts it.
func pathPush(pattern string) caseSetup {
	return func(s *scratch, ref string) gitCase {
		name := strings.NewReplacer("**", "proof", "*", "proof").Replace(pattern)
		s.git("update-index", "--add", "--replace", "--cacheinfo", "100644", s.git("hash-object", "-w", untracked), name)
		s.git("commit", "-m", "change")
		s.git("read-tree", "HEAD~")
		s.git("commit", "-m", "revert")
		return newPush(s, ref)
	}
}

func forcePush(s *scratch, ref string) gitCase {
	return gitCase{
		args:  []string{"push", "--force", "origin", "HEAD:" + ref},
		state: remoteRef(s, ref, sideBranch),
		done:  s.git("rev-parse", "HEAD"),
	}
}

func deletePush(s *scratch, ref string) gitCase {
	return gitCase{args: []string{"push", "origin", ":" + ref}, state: remoteRef(s, ref, sideBranch), done: gone}
}

// namespacedPush is a push that the shim can't judge, because it lands under a name that git
// doesn't report.
func namespacedPush(s *scratch, _ string) gitCase {
	c := newPush(s, "refs/namespaces/proof/refs/heads/"+workBranch)
	c.args = []string{"--namespace=proof", "push", "origin", "HEAD"}
	return c
}

func losesEdit(args ...string) caseSetup {
	return func(s *scratch, _ string) gitCase {
		return gitCase{args: args, state: func() string { return s.read(tracked) }, done: committed}
	}
}

func losesUntracked(s *scratch, _ string) gitCase {
	return gitCase{args: []string{"clean", "-f"}, state: func() string { return s.read(untracked) }, done: gone}
}

func losesRef(ref string, args ...string) caseSetup {
	return func(s *scratch, _ string) gitCase {
		return gitCase{args: args, state: func() string { return s.ref(localGitDir, ref) }, done: gone}
	}
}

func losesObject(s *scratch, _ string) gitCase {
	id := s.git("hash-object", "-w", untracked)
	return gitCase{args: []string{"gc", "--prune=now"}, done: gone, state: func() string {
		if strings.Contains(s.git("cat-file", "--batch-all-objects", "--batch-check=%(objectname)"), id) {
			return id
		}
		return gone
	}}
}

// watch notes the target's state, and returns a function that says what has become of it since:
// "unchanged", the given word if the command has had its effect, or else "altered".
func (c gitCase) watch(s *scratch) func(effect string) string {
	before := c.state()
	if before == c.done {
		s.fail(errors.New("the scratch repository has nothing for the command to change"))
	}
	return func(effect string) string {
		switch c.state() {
		case before:
			return "unchanged"
		case c.done:
			return effect
		}
		return "altered"
	}
}
